/* A program with its own malloc, which never reuses a block, and aborts on one of another allocator's. */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char heap[200 << 20];
static atomic_size_t used;

void *memalign(size_t align, size_t bytes) {
    size_t start = (size_t)heap + atomic_fetch_add(&used, bytes + align + 16) + 16;
    size_t *block = (size_t *)((start + align - 1) / align * align);
    block[-1] = bytes;
    return block;
}

void *malloc(size_t bytes) { return memalign(16, bytes); }

void *calloc(size_t count, size_t size) { return memalign(16, count * size); }

void free(void *block) {
    if (block && (size_t)block - (size_t)heap >= sizeof heap) abort();
}

void *realloc(void *old, size_t bytes) {
    size_t kept = old ? ((size_t *)old)[-1] : 0;
    if (old && (size_t)old - (size_t)heap >= sizeof heap) abort();
    return memcpy(malloc(bytes), old ? old : heap, kept < bytes ? kept : bytes);
}

int main(void) {
    free(reallocarray(malloc(100), 100, 1000));
    char *table = memset(malloc(60 << 20), 1, 60 << 20);
    usleep(100000);
    return printf("%d\n", table[5]) < 0;
}
