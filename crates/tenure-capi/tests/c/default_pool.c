/* The functions of the default pool, with good and bad arguments. Run with TENURE_LIMIT=64MiB. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "tenure.h"

static tenure_stats stats(void) {
    tenure_stats now;
    tenure_pool *pool = tenure_pool_default();
    assert(tenure_pool_stats(pool, &now, sizeof now) == TENURE_OK);
    tenure_pool_destroy(pool);
    return now;
}

int main(void) {
    char *empty = tenure_malloc(0), *other = tenure_malloc(0);
    if (!empty) return 3;
    assert(other && empty != other);
    tenure_free(empty), tenure_free(other), tenure_free(NULL);

    const size_t sizes[] = {100, 4096, 50000, 5 << 20};
    for (size_t i = 0; i < 4; i++) {
        char *block = tenure_malloc(sizes[i]), *foreign = malloc(sizes[i]), local = 0;
        assert((uintptr_t)block % 64 == 0);
        memset(block, 1, sizes[i]);
        tenure_free(foreign), tenure_free(&local), tenure_free((void *)UINTPTR_MAX), tenure_free(block + 64);
        assert(stats().live_bytes == sizes[i]);
        tenure_free(block), tenure_free(block);
        char *first = tenure_calloc(sizes[i], 1), *second = tenure_calloc(1, sizes[i]);
        assert(first != second && !memchr(first, 1, sizes[i]) && !memchr(second, 1, sizes[i]));
        tenure_free(first), tenure_free(second), free(foreign);
    }
    assert(stats().invalid_frees == 4 * 5);

    char *text = strcpy(tenure_realloc(NULL, 5), "text");
    assert(tenure_allocated_size(text) == 64 && tenure_realloc(text, 64) == text);
    assert(!tenure_realloc(text, 65 << 20) && !tenure_realloc(text + 1, 9) && !strcmp(text, "text"));
    text = tenure_realloc(text, 3 << 20);
    assert(!strcmp(text, "text") && tenure_allocated_size(text) >= 3 << 20 && !tenure_allocated_size(text + 64));
    tenure_free(text);
    assert(!strcmp(tenure_version(), TENURE_VERSION));

    assert(!tenure_malloc(SIZE_MAX) && !tenure_calloc(SIZE_MAX / 2 + 2, 2));
    assert(!tenure_malloc((64 << 20) + 1) && tenure_last_status() == TENURE_OUT_OF_MEMORY);
    char *all = tenure_malloc(64 << 20);
    assert(all);
    tenure_free(all);
    tenure_trim();
    assert(stats().reserved_bytes == 0);
}
