/* Pools, registries and recordings, with good and bad arguments. The argument is a scratch file. */
#include <assert.h>
#include <string.h>

#include "tenure.h"

static void count_call(void *address, void *calls) {
    assert(address);
    ++*(int *)calls;
}

static void null_handles_are_errors(void) {
    size_t size;
    assert(!tenure_pool_new(NULL) && !tenure_pool_alloc(NULL, 1, 0, 0) && !tenure_registry_new(NULL));
    assert(tenure_registry_size_of(NULL, &size, &size) == TENURE_INVALID_ARGUMENT);
    assert(tenure_recording_finish(NULL) == TENURE_INVALID_ARGUMENT && strstr(tenure_last_error(), "null"));
    assert(!tenure_builder_new(NULL) && !tenure_builder_new("hots") && strstr(tenure_last_error(), "hots"));
    tenure_pool_destroy(NULL), tenure_registry_destroy(NULL), tenure_buffer_destroy(NULL);
}

static void blocks(tenure_pool *pool) {
    size_t size;
    assert(!tenure_pool_alloc(pool, 1, 3, 0) && !tenure_pool_alloc(pool, 1, 0, 64));
    char *block = tenure_pool_realloc(pool, NULL, 6, 4096, 0);
    strcpy(block, "bytes");
    assert(!tenure_pool_realloc(pool, block, SIZE_MAX, 0, 0));
    block = tenure_pool_realloc(pool, block, 1 << 20, 4096, TENURE_ZEROED);
    assert((uintptr_t)block % 4096 == 0 && !strcmp(block, "bytes") && !block[6] && !block[(1 << 20) - 1]);
    assert(tenure_pool_size_of(pool, block, &size) == TENURE_OK && size == 1 << 20);
    assert(tenure_pool_free(pool, block) == TENURE_OK && tenure_pool_free(pool, block) == TENURE_UNKNOWN_ADDRESS);

    uint64_t older_struct[3] = {7, 7, 7};
    assert(tenure_pool_reset_peaks(pool) == TENURE_OK && tenure_pool_trim(pool) == TENURE_OK);
    assert(tenure_pool_stats(pool, (tenure_stats *)older_struct, 16) == TENURE_OK);
    assert(older_struct[0] == 0 && older_struct[1] == 0 && older_struct[2] == 7);
}

static void registry(tenure_pool *pool) {
    tenure_registry *registry = tenure_registry_new(pool);
    char mine[10], *theirs = tenure_registry_alloc(registry, 5, 0, 0);
    int calls = 0;
    assert(tenure_pool_free(pool, theirs) == TENURE_UNKNOWN_ADDRESS);
    assert(tenure_registry_adopt(registry, mine, sizeof mine, count_call, &calls) == TENURE_OK);
    assert(tenure_registry_adopt(registry, mine, sizeof mine, count_call, &calls) == TENURE_INVALID_ARGUMENT);
    assert(tenure_registry_free(registry, NULL) == TENURE_UNKNOWN_ADDRESS && !tenure_registry_get(registry, mine + 1));
    assert(tenure_registry_count(registry) == 2);
    tenure_buffer *share = tenure_registry_get(registry, mine);
    assert(tenure_registry_clear(registry) == TENURE_OK && calls == 0 && tenure_buffer_size(share) == 10);
    tenure_registry_destroy(registry);
    tenure_buffer_destroy(share);
    assert(calls == 1);
}

int main(int argc, char **argv) {
    assert(argc == 2);
    null_handles_are_errors();
    tenure_builder *builder = tenure_builder_new("heap");
    tenure_builder_set_decay(builder, 0);
    tenure_builder_set_cache_limit(builder, 0);
    tenure_pool *pool = tenure_pool_new(builder);
    assert(tenure_configure_default(builder) == TENURE_OK && tenure_configure_default(builder) != TENURE_OK);
    tenure_builder_destroy(builder);
    blocks(pool);
    registry(pool);
    tenure_pool_destroy(pool);

    builder = tenure_builder_new_simulated((size_t)24 << 30);
    pool = tenure_pool_new(builder);
    tenure_recording *recording = tenure_recording_start(pool, argv[1]);
    assert(tenure_pool_alloc(pool, (size_t)20 << 30, 0, 0) && !tenure_pool_alloc(pool, (size_t)5 << 30, 0, 0));
    assert(tenure_recording_step(recording) == TENURE_OK && tenure_recording_finish(recording) == TENURE_OK);
    tenure_builder_destroy(builder);
    tenure_pool_destroy(pool);
}
