/* Threads call the whole malloc family at random, hand blocks to each other, and fork. Every byte is checked. */
#include "support.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 3, SLOTS = 24, STEPS = 1500 };

static struct slot {
    pthread_mutex_t lock;
    char *block, fill;
    size_t size;
} slots[SLOTS];

static int is_all(const char *block, size_t size, char byte) {
    return !size || (block[0] == byte && !memcmp(block, block + 1, size - 1));
}

static char *allocate(unsigned *seed, size_t size) {
    size_t align = (size_t)16 << rand_r(seed) % 19;
    void *block = NULL;
    switch (rand_r(seed) % 6) {
    case 0: return kept(malloc(size));
    case 1:
        block = kept(calloc(size, 1));
        CHECK(is_all(block, size, 0));
        return block;
    case 2: CHECK(posix_memalign(&block, align, size) == 0); break;
    case 3: block = aligned_alloc(align, (size + align - 1) / align * align); break;
    case 4: block = memalign(align, size); break;
    default: block = valloc(size), align = 4096;
    }
    CHECK((uintptr_t)kept(block) % align == 0);
    return block;
}

static void step(unsigned *seed) {
    struct slot *slot = &slots[rand_r(seed) % SLOTS];
    size_t size = 1 + rand_r(seed) % ((size_t)2 << rand_r(seed) % 24);
    pthread_mutex_lock(&slot->lock);
    CHECK(is_all(slot->block, slot->size, slot->fill));
    if (rand_r(seed) % 2) {
        errno = EDOM;
        free(slot->block);
        CHECK(*(volatile int *)&errno == EDOM);
        slot->block = allocate(seed, size);
    } else {
        slot->block = rand_r(seed) % 2 ? realloc(slot->block, size) : reallocarray(slot->block, size, 1);
        CHECK(is_all(slot->block, size < slot->size ? size : slot->size, slot->fill));
    }
    slot->size = malloc_usable_size(slot->block), slot->fill = (char)rand_r(seed);
    CHECK(slot->size >= size);
    memset(slot->block, slot->fill, slot->size);
    pthread_mutex_unlock(&slot->lock);
}

static void *work(void *number) {
    unsigned seed = (unsigned)(uintptr_t)number;
    for (int count = 0; count < STEPS; count++) step(&seed);
    return NULL;
}

/* This was registered before the pool's handlers, so it runs while they hold its locks. */
static void allocate_in_fork(void) { free(kept(malloc(MIB))); }

int main(void) {
    pthread_t threads[THREADS];
    volatile size_t huge = SIZE_MAX / 2;
    void *block;
    pthread_atfork(allocate_in_fork, allocate_in_fork, allocate_in_fork);
    grow();
    for (uintptr_t number = 0; number < THREADS; number++) pthread_create(&threads[number], NULL, work, (void *)number);
    for (int count = 0, ending; count < 20; count++) {
        if (!fork()) {
            free(memset(kept(realloc(kept(malloc(5 * MIB)), 9 * MIB)), 1, 9 * MIB));
            _exit(0);
        }
        CHECK(wait(&ending) > 0 && ending == 0);
    }
    for (int number = 0; number < THREADS; number++) pthread_join(threads[number], NULL);

    CHECK(!kept(malloc(huge)) && errno == ENOMEM);
    CHECK(!kept(calloc(huge, 4)) && !kept(reallocarray(NULL, huge, 4)));
    CHECK(posix_memalign(&block, 24, MIB) == EINVAL && posix_memalign(&block, 64, huge) == ENOMEM);
    block = memset(kept(malloc(MIB)), 5, MIB);
    CHECK(!kept(realloc(kept(block), huge)) && is_all(block, MIB, 5));
    puts("done");
}
