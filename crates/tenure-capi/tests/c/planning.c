/* Lifetimes, layouts and arenas, used well and badly. */
#undef NDEBUG
#include <assert.h>
#include <string.h>

#include "tenure.h"

#define OK(call) assert((call) == TENURE_OK)
#define FAILED(status, words) assert(tenure_last_status() == (status) && strstr(tenure_last_error(), words))
#define REFUSED(call, words) assert((call) == TENURE_INVALID_ARGUMENT && strstr(tenure_last_error(), words))

static size_t weights, whole, half, scratch;

static tenure_lifetimes *record(void) {
    tenure_lifetimes *lifetimes = tenure_lifetimes_new();
    size_t unused;
    OK(tenure_lifetimes_start(lifetimes, TENURE_CONSTANT, 100, &weights));
    OK(tenure_lifetimes_start(lifetimes, TENURE_ACTIVATION, 2048, &whole));
    OK(tenure_lifetimes_set_name(lifetimes, whole, "whole"));
    OK(tenure_lifetimes_start_inside(lifetimes, whole, 1024, 1024, &half));
    OK(tenure_lifetimes_start(lifetimes, TENURE_SCRATCH, 512, &scratch));
    OK(tenure_lifetimes_set_alignment(lifetimes, scratch, 4096));

    REFUSED(tenure_lifetimes_start(lifetimes, 9, 1, &unused), "role 9");
    REFUSED(tenure_lifetimes_start(lifetimes, TENURE_SCRATCH, 1, NULL), "null");
    REFUSED(tenure_lifetimes_start_inside(lifetimes, whole, 2000, 49, &unused), "\"whole\"");
    REFUSED(tenure_lifetimes_set_name(lifetimes, whole, NULL), "null");
    REFUSED(tenure_lifetimes_finish(lifetimes, 4), "no tensor 4");
    REFUSED(tenure_lifetimes_finish(NULL, 0), "null");
    assert(!tenure_lifetimes_plan(lifetimes, NULL));
    FAILED(TENURE_INVALID_ARGUMENT, "\"whole\" is never finished");

    OK(tenure_lifetimes_finish(lifetimes, whole));
    REFUSED(tenure_lifetimes_finish(lifetimes, whole), "\"whole\" is finished twice");
    OK(tenure_lifetimes_finish(lifetimes, half));
    OK(tenure_lifetimes_finish(lifetimes, scratch));
    return lifetimes;
}

static tenure_layout *plan(tenure_lifetimes *lifetimes) {
    tenure_planner *planner = tenure_planner_new();
    OK(tenure_planner_set_threads(planner, 1));
    OK(tenure_planner_set_steps(planner, 100000));
    OK(tenure_planner_set_time_limit(planner, UINT64_MAX));
    OK(tenure_planner_set_capacity(planner, 2559));
    assert(!tenure_lifetimes_plan(lifetimes, planner));
    FAILED(TENURE_IMPOSSIBLE, "2560");
    OK(tenure_planner_set_capacity(planner, 2560));
    tenure_layout *layout = tenure_lifetimes_plan(lifetimes, planner);
    tenure_planner_destroy(planner);
    return layout;
}

static void describe(tenure_layout *layout, size_t blocks, uint64_t half_offset) {
    size_t count, block;
    uint64_t bytes, bound, offset, alignment;
    uint32_t constant;
    OK(tenure_layout_totals(layout, TENURE_SCRATCH, NULL, &bytes, &bound));
    assert(bytes == 512 && bound == 512);
    OK(tenure_layout_block_count(layout, &count));
    OK(tenure_layout_locate(layout, half, NULL, &offset));
    assert(count == blocks && offset == half_offset);
    OK(tenure_layout_locate(layout, weights, &block, NULL));
    OK(tenure_layout_block(layout, block, &bytes, &alignment, &constant));
    assert(bytes == 128 && alignment == 64 && constant == 1);
    REFUSED(tenure_layout_block(layout, count, NULL, NULL, NULL), "no block");
}

static void run(const tenure_layout *layout) {
    tenure_pool *pool = tenure_pool_default();
    const tenure_layout *layouts[] = {layout, NULL};
    assert(!tenure_arenas_new(layouts, 2) && !tenure_arenas_new(NULL, 1));
    tenure_arenas *arenas = tenure_arenas_new(layouts, 1);
    assert(!tenure_arenas_acquire(arenas, -1));
    FAILED(TENURE_INVALID_ARGUMENT, "populate");
    OK(tenure_arenas_populate(arenas, pool, 1));

    tenure_arena *arena = tenure_arenas_acquire(arenas, 0);
    assert(!tenure_arenas_acquire(arenas, 0) && !tenure_arenas_acquire(arenas, 2));
    FAILED(TENURE_TIMED_OUT, "in use");
    char *start = tenure_arena_tensor(arena, layout, whole, 2048);
    assert(start && tenure_arena_tensor(arena, layout, half, 1) == start + 1024);
    assert((uintptr_t)tenure_arena_tensor(arena, layout, scratch, 512) % 4096 == 0);
    assert(!tenure_arena_tensor(arena, layout, whole, 2049));
    FAILED(TENURE_INVALID_ARGUMENT, "planned for 2048");

    tenure_arena *constants = tenure_arena_for_constants(pool, layout);
    assert(tenure_arena_tensor(constants, layout, weights, 100) && !tenure_arena_tensor(arena, layout, weights, 100));
    OK(tenure_arenas_clear(arenas));
    tenure_arenas_destroy(arenas);
    memset(start, 1, 2048);
    tenure_arena_release(arena);
    tenure_arena_release(constants);
    tenure_arena_release(NULL);

    tenure_stats stats;
    OK(tenure_pool_stats(pool, &stats, sizeof stats));
    assert(stats.live_bytes == 0);
    tenure_pool_destroy(pool);
}

int main(void) {
    tenure_lifetimes *lifetimes = record();
    tenure_layout *offsets = plan(lifetimes), *blobs = tenure_lifetimes_plan_blobs(lifetimes);
    tenure_lifetimes_destroy(lifetimes);
    describe(offsets, 2, 512 + 1024);
    describe(blobs, 3, 1024);
    run(offsets);
    run(blobs);
    tenure_layout_destroy(offsets);
    tenure_layout_destroy(blobs);
    return 0;
}
