/* Threads make, change, check and free blocks at random, with forks, reads and writes. The arguments are a seed, the
   rounds of each thread, and the most MiB in a block. It prints how many allocations were refused. */
#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, BLOCKS = 10 };

typedef struct {
    uint64_t *words, key;
    size_t count;
} Block;

static size_t rounds, most;
static atomic_int refusals, is_done;

static uint64_t next(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 24;
}

/* Each word depends on its place, so that a page in another's place shows. */
static void fill(Block *block, size_t from) {
    for (size_t at = from; at < block->count; at++) block->words[at] = block->key + at * 0x9e3779b97f4a7c15u;
}

static void check(const Block *block) {
    uint64_t wrong = 0;
    for (size_t at = 0; at < block->count; at++) wrong |= block->words[at] ^ (block->key + at * 0x9e3779b97f4a7c15u);
    CHECK(!wrong);
}

/* A write that is lost in a move stays lost. */
static void add_one(Block *block) {
    for (size_t at = block->count; at--;) block->words[at]++;
    block->key++;
}

static void replace(Block *block, uint64_t *state) {
    size_t count = 1 + next(state) % ((next(state) % 3 ? most : 1) * MIB / 8), kind = next(state) % 3;
    uint64_t *words;
    if (kind == 0) {
        if (!(words = realloc(block->words, count * 8))) return CHECK(errno == ENOMEM), (void)refusals++;
        size_t kept_count = block->count < count ? block->count : count;
        *block = (Block){words, block->key, count};
        return fill(block, kept_count);
    }
    free(block->words);
    words = (uint64_t *)kept(kind == 1 ? malloc(count * 8) : calloc(count, 8));
    refusals += !words;
    *block = (Block){words, next(state), words ? count : 0};
    for (size_t at = 0; kind == 2 && at < block->count; at += 61) CHECK(!words[at]);
    fill(block, 0);
}

/* The kernel reads one part of the block, and writes it back after the program has spoilt it. */
static void through_a_file(Block *block, int file, uint64_t *state) {
    size_t from = next(state) % (block->count + 1), bytes = (block->count - from) * 8;
    bytes = bytes < 3 * MIB ? bytes : 3 * MIB;
    CHECK(pwrite(file, block->words + from, bytes, 0) == (ssize_t)bytes);
    memset(block->words + from, 0, bytes < 4096 ? bytes : 4096);
    CHECK(pread(file, block->words + from, bytes, 0) == (ssize_t)bytes);
}

static void across_a_fork(Block *blocks, Block *block) {
    pid_t child = fork();
    CHECK(child >= 0);
    add_one(block);
    if (!child) {
        add_one(block);
        for (int index = 0; index < BLOCKS; index += 3) check(blocks + index);
        check(block);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void *work(void *seed) {
    uint64_t state = (uintptr_t)seed;
    Block blocks[BLOCKS] = {0};
    int file = open(".", O_TMPFILE | O_RDWR, 0600);
    CHECK(file >= 0);
    for (int index = 0; index < BLOCKS; index++) replace(blocks + index, &state);
    for (size_t round = 0; round < rounds; round++) {
        Block *block = blocks + next(&state) % BLOCKS;
        size_t action = next(&state) % 40;
        if (action < 14) replace(block, &state);
        else if (action < 24) add_one(block);
        else if (action < 31) through_a_file(block, file, &state);
        else if (action == 31) across_a_fork(blocks, block);
        check(block);
    }
    for (int index = 0; index < BLOCKS; index++) check(blocks + index), free(blocks[index].words);
    return NULL;
}

/* No call of a thread that sleeps may fail. */
static void *doze(void *unused) {
    while (!is_done) CHECK(poll(NULL, 0, 30) == 0 && usleep(20000) == 0);
    return unused;
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    rounds = atoi(arguments[2]), most = atoi(arguments[3]);
    pthread_t threads[THREADS], dozer;
    pthread_create(&dozer, NULL, doze, NULL);
    for (uintptr_t index = 0; index < THREADS; index++)
        pthread_create(threads + index, NULL, work, (void *)(atoi(arguments[1]) * THREADS + index));
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
    is_done = 1;
    pthread_join(dozer, NULL);
    printf("%d\n", refusals);
}
