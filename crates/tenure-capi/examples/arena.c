/* Plans three tensors, and runs two operators in an arena. */
#include <stdio.h>
#include <stdlib.h>

#include "tenure.h"

enum { COUNT = 1024, BYTES = COUNT * sizeof(float) };

static void need(int succeeded) {
    if (!succeeded) {
        fprintf(stderr, "%s\n", tenure_last_error());
        exit(1);
    }
}

int main(void) {
    size_t input, hidden, output;
    tenure_lifetimes *lifetimes = tenure_lifetimes_new();
    need(tenure_lifetimes_start(lifetimes, TENURE_ACTIVATION, BYTES, &input) == TENURE_OK);
    need(tenure_lifetimes_start(lifetimes, TENURE_ACTIVATION, BYTES, &hidden) == TENURE_OK);
    need(tenure_lifetimes_finish(lifetimes, input) == TENURE_OK);
    need(tenure_lifetimes_start(lifetimes, TENURE_ACTIVATION, BYTES, &output) == TENURE_OK);
    need(tenure_lifetimes_finish(lifetimes, hidden) == TENURE_OK);
    need(tenure_lifetimes_finish(lifetimes, output) == TENURE_OK);
    tenure_layout *layout = tenure_lifetimes_plan(lifetimes, NULL);
    need(layout != NULL);

    uint64_t total, planned;
    need(tenure_layout_totals(layout, TENURE_ACTIVATION, &total, &planned, NULL) == TENURE_OK);
    printf("%llu bytes instead of %llu\n", (unsigned long long)planned, (unsigned long long)total);

    const tenure_layout *layouts[] = {layout};
    tenure_pool *pool = tenure_pool_default();
    tenure_arenas *arenas = tenure_arenas_new(layouts, 1);
    need(tenure_arenas_populate(arenas, pool, 1) == TENURE_OK);

    tenure_arena *arena = tenure_arenas_acquire(arenas, -1);
    float *x = tenure_arena_tensor(arena, layout, input, BYTES);
    float *h = tenure_arena_tensor(arena, layout, hidden, BYTES);
    float *y = tenure_arena_tensor(arena, layout, output, BYTES);
    need(x && h && y);
    for (int i = 0; i < COUNT; i++) x[i] = (float)i;
    for (int i = 0; i < COUNT; i++) h[i] = 2 * x[COUNT - 1 - i];
    for (int i = 0; i < COUNT; i++) y[i] = 1 + h[COUNT - 1 - i];
    printf("y[20] = %g\n", y[20]);
    tenure_arena_release(arena);

    tenure_arenas_destroy(arenas);
    tenure_pool_destroy(pool);
    tenure_layout_destroy(layout);
    tenure_lifetimes_destroy(lifetimes);
    return 0;
}
