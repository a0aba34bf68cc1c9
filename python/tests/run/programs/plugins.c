/* As a program, it loads copies of itself, which have thread-local blocks, while threads allocate. */
#include "support.h"

#include <dlfcn.h>
#include <pthread.h>

#ifdef PLUGIN
static __thread char scratch[100000];
char *make(void) { return memset(kept(malloc(7 * MIB)), scratch[0]++, 4096); }
#else
static char *(*volatile make)(void);
static volatile int is_done;

static void *work(void *_) {
    while (!is_done) {
        free(kept(malloc(3000)));
        if (make) free(make());
    }
    return _;
}

int main(int count, char **words) {
    pthread_t threads[2];
    grow();
    for (int number = 0; number < 2; number++) pthread_create(&threads[number], NULL, work, NULL);
    for (int index = 1; index < count; index++) {
        char *(*next)(void) = (char *(*)(void))dlsym(dlopen(words[index], RTLD_NOW), "make");
        free(next());
        make = next;
    }
    is_done = 1;
    for (int number = 0; number < 2; number++) pthread_join(threads[number], NULL);
    free(kept(malloc(777))), free(kept(malloc(7 * MIB)));
}
#endif
