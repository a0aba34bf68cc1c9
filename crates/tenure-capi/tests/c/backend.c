/* A back end made of callbacks, which behave and misbehave. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "tenure.h"

enum { MIB = 1 << 20 };

typedef struct {
    enum { GOOD, FULL, MISALIGNED } mood;
    int regions, destroyed, zero_status;
} Source;

static void *acquire(void *context, size_t bytes, size_t align) {
    Source *source = context;
    if (source->mood == FULL) return NULL;
    source->regions++;
    char *region = aligned_alloc(align, bytes + align);
    memset(region, 0xff, bytes);
    return region + (source->mood == MISALIGNED ? 8 : 0);
}

static void release(void *context, void *region, size_t bytes, size_t align) {
    assert(bytes > 0);
    ((Source *)context)->regions--;
    free((char *)region - (uintptr_t)region % align);
}

static int zero(void *context, void *address, size_t bytes) {
    memset(address, 0, bytes);
    return ((Source *)context)->zero_status;
}

static void destroy(void *context) {
    assert(((Source *)context)->regions == 0);
    ((Source *)context)->destroyed++;
}

static tenure_pool *pool_on(const tenure_backend *backend) {
    tenure_builder *builder = tenure_builder_new_custom(backend, sizeof *backend);
    tenure_pool *pool = tenure_pool_new(builder);
    tenure_builder_destroy(builder);
    return pool;
}

static void failures_leave_the_pool_and_its_blocks(tenure_backend backend, Source *source) {
    tenure_pool *pool = pool_on(&backend);
    char *block = tenure_pool_alloc(pool, 100, 0, TENURE_ZEROED);
    assert(block && !block[99] && source->regions == 1);
    strcpy(block, "kept");

    source->mood = FULL;
    assert(!tenure_pool_realloc(pool, block, 9 * MIB, 0, 0) && tenure_last_status() == TENURE_OUT_OF_MEMORY);
    assert(strstr(tenure_last_error(), "sram has no"));
    source->mood = MISALIGNED;
    assert(!tenure_pool_realloc(pool, block, 9 * MIB, 0, 0) && strstr(tenure_last_error(), "aligned to"));
    assert(source->regions == 1 && !strcmp(block, "kept"));

    source->mood = GOOD;
    block = tenure_pool_realloc(pool, block, 9 * MIB, 0, 0);
    size_t size;
    assert(!strcmp(block, "kept") && tenure_pool_allocated_size_of(pool, block, &size) == TENURE_OK);
    assert(size >= 9 * MIB && source->destroyed == 0);
    tenure_pool_destroy(pool);
    assert(source->destroyed == 1);
}

static void a_device_zeroes_only_through_its_function(tenure_backend backend, Source *source) {
    backend.place = 0;
    tenure_pool *pool = pool_on(&backend);
    assert(!tenure_pool_alloc(pool, MIB, 0, TENURE_ZEROED) && strstr(tenure_last_error(), "no function to zero"));
    assert((uintptr_t)tenure_pool_alloc(pool, 1, 0, 0) % 256 == 0 && source->regions == 1);
    tenure_pool_destroy(pool);

    backend.zero = zero;
    pool = pool_on(&backend);
    source->zero_status = 7;
    assert(!tenure_pool_alloc(pool, MIB, 0, TENURE_ZEROED) && strstr(tenure_last_error(), "gave 7"));
    source->zero_status = 0;
    assert(!((char *)tenure_pool_alloc(pool, MIB, 0, TENURE_ZEROED))[MIB - 1]);
    tenure_pool_destroy(pool);
}

int main(void) {
    Source source = {0};
    tenure_backend backend = {"sram", TENURE_HOST, &source, acquire, release, NULL, destroy}, bad;
    assert(!tenure_builder_new_custom(NULL, sizeof backend) && !tenure_builder_new_custom(&backend, 8));
    assert((bad = backend, bad.release = NULL, !pool_on(&bad)));
    assert((bad = backend, bad.name = NULL, !pool_on(&bad)));
    assert((bad = backend, bad.place = TENURE_NOWHERE, !pool_on(&bad)));
    assert(source.destroyed == 0);
    failures_leave_the_pool_and_its_blocks(backend, &source);
    a_device_zeroes_only_through_its_function(backend, &source);
    assert(source.destroyed == 3);
}
