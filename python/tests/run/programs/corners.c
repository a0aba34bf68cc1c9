/* What programs may do with glibc's malloc. The argument names one thing. As a library, it is the other half. */
#include "support.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void on_a_thread(void *(*body)(void *), size_t stack) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes), pthread_attr_setstacksize(&attributes, stack);
    CHECK(pthread_create(&thread, &attributes, body, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void *fill(void *_) {
    free(kept(memset(kept(malloc(20 * MIB)), 1, 20 * MIB)));
    return _;
}

#ifdef LIBRARY
pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static void take_lock(void) { pthread_mutex_lock(&library_lock), fill(NULL); }
static void drop_lock(void) { fill(NULL), pthread_mutex_unlock(&library_lock); }
void release(void *block) { free(realloc(block, malloc_usable_size(block) + 1)); }

static void *add_handlers(void *_) { return pthread_atfork(NULL, NULL, NULL), fill(_); }

__attribute__((constructor)) static void construct(void) {
    pthread_atfork(take_lock, drop_lock, drop_lock);
    if (getenv("JOIN_IN_CONSTRUCTOR")) on_a_thread(add_handlers, MIB);
}
#else
extern pthread_mutex_t library_lock;

static void *allocate_under_the_lock(void *_) {
    for (;; usleep(50)) pthread_mutex_lock(&library_lock), free(kept(malloc(MIB))), pthread_mutex_unlock(&library_lock);
    return _;
}

static void child_succeeds(void) {
    int ending;
    CHECK(wait(&ending) > 0 && ending == 0);
}

/* One thread allocates while it holds a stream, and another holds the list of streams while it waits for that one. */
static void *allocate_under_a_stream(void *_) {
    for (;; usleep(50)) flockfile(stdout), usleep(200), free(kept(malloc(MIB))), funlockfile(stdout);
    return _;
}

static void *flush_all_streams(void *_) {
    for (;; usleep(50)) fflush(NULL);
    return _;
}

static void *fork_and_return(void *_) {
    if (fork()) child_succeeds();
    else alarm(30), fill(NULL);
    return _;
}

static volatile int has_allocated;
static void *allocate_while_cancelled(void *_) {
    pthread_cancel(pthread_self());
    for (size_t size = MIB; size < 200 * MIB; size *= 2) {
        char *block = kept(malloc(size));
        if (block) free(kept(memset(block, 1, size)));
    }
    for (int block = 0; block < 500000; block++) free(kept(malloc(MIB / 64)));
    has_allocated = 1;
    return _;
}

static void leave(int signal) { exit(signal - SIGPROF); }

int main(int count, char **words) {
    const char *corner = words[1], *copy = words[count - 1];
    pthread_t thread;
    alarm(60);
    CHECK(!dlerror());
    if (!strcmp(corner, "small_stack")) on_a_thread(fill, 32 << 10);
    if (!strcmp(corner, "fork_from_a_thread")) on_a_thread(fork_and_return, MIB);
    if (!strcmp(corner, "cancel")) on_a_thread(allocate_while_cancelled, MIB), CHECK(has_allocated);
    if (!strcmp(corner, "constructor_joins")) setenv("JOIN_IN_CONSTRUCTOR", "1", 1), CHECK(dlopen(copy, RTLD_NOW));
    fill(NULL);
    if (!strcmp(corner, "handlers_lock")) {
        pthread_create(&thread, NULL, allocate_under_the_lock, NULL);
        for (int forks = 0; forks < 30; forks++) fork() ? child_succeeds() : _exit(0);
    }
    if (!strcmp(corner, "streams_lock")) {
        pthread_create(&thread, NULL, allocate_under_a_stream, NULL), pthread_create(&thread, NULL, flush_all_streams, NULL);
        for (int forks = 0; forks < 100; forks++) fork() ? child_succeeds() : (alarm(30), _exit(!fopen("/dev/null", "r")));
        _exit(0);
    }
    if (!strcmp(corner, "deep_binding"))
        ((void (*)(void *))dlsym(dlopen(copy, RTLD_NOW | RTLD_DEEPBIND), "release"))(kept(malloc(MIB)));
    if (!strcmp(corner, "bare_clone")) syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) ? child_succeeds() : (alarm(30), fill(NULL), _exit(0));
    if (!strcmp(corner, "protected"))
        for (int round = 0; round < 4; round++) {
            size_t size = 40 * MIB + 100;
            char *block = kept(memset(kept(valloc(size)), 1, size));
            CHECK(mprotect(block, size, PROT_READ) == 0), fill(NULL), free(block);
        }
    if (!strcmp(corner, "exit_in_a_handler")) {
        signal(SIGPROF, leave), setitimer(ITIMER_PROF, &(struct itimerval){{0, 0}, {0, 30000}}, NULL);
        for (;;) free(kept(malloc(MIB)));
    }
}
#endif
