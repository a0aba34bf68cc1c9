#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define CHECK(it) ((it) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #it), exit(99)))

/* The compiler must not leave a block out. */
static inline char *kept(void *block) {
    __asm__ volatile("" : "+r"(block) : : "memory");
    return (char *)block;
}

static inline size_t status(const char *key) {
    char line[256];
    size_t kib = 0;
    FILE *file = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, key, strlen(key))) kib = strtoul(line + strlen(key) + 1, NULL, 10);
    fclose(file);
    return kib << 10;
}

/* A process gets the pool once it has grown. */
static inline void grow(void) { free(kept(malloc(16 * MIB))); }
