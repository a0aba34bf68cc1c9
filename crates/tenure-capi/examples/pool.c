/* A pool with a limit, and a registry whose buffers outlive their addresses. */
#include <stdio.h>
#include <string.h>

#include "tenure.h"

int main(void) {
    tenure_builder *builder = tenure_builder_new("host");
    tenure_builder_set_limit(builder, 64 << 20);
    tenure_pool *pool = tenure_pool_new(builder);
    tenure_builder_destroy(builder);

    float *weights = tenure_pool_alloc(pool, 1000 * sizeof *weights, 0, TENURE_ZEROED);
    if (!weights) {
        fprintf(stderr, "%s\n", tenure_last_error());
        return 1;
    }
    if (!tenure_pool_alloc(pool, 128 << 20, 0, 0)) puts(tenure_last_error());

    tenure_registry *registry = tenure_registry_new(pool);
    char *text = tenure_registry_alloc(registry, 16, 0, 0);
    if (!text) return 1;
    strcpy(text, "still here");
    tenure_buffer *share = tenure_registry_get(registry, text);
    tenure_registry_free(registry, text);
    puts(tenure_buffer_address(share));

    tenure_stats stats;
    tenure_pool_stats(pool, &stats, sizeof stats);
    printf("%llu bytes live\n", (unsigned long long)stats.live_bytes);

    tenure_pool_free(pool, weights);
    tenure_buffer_destroy(share);
    tenure_registry_destroy(registry);
    tenure_pool_destroy(pool);
}
