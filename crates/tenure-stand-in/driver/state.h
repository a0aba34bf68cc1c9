// Everything that the driver knows, and the checks that begin each call.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

constexpr size_t PAGE = 2 << 20;

[[noreturn]] static void misuse(const char *cause) {
    fprintf(stderr, "stand-in: %s\n", cause);
    abort();
}

static void require(bool holds, const char *otherwise) {
    if (!holds) misuse(otherwise);
}

static long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? atol(text) : otherwise;
}

struct CUctx_st {
    int device;
    bool alive = true;
    std::shared_ptr<struct Queue> legacy;
};

struct CUgraph_st {
    unsigned long long id;
    bool is_global;
    std::vector<std::function<void()>> work = {};
};

// A stream's work. It outlives the stream's handle.
struct Queue {
    CUcontext context;
    unsigned long long id;
    bool blocking = false, running = false;
    CUgraph capturing = nullptr;
    size_t queued = 0, done = 0;
    std::deque<std::function<void()>> work = {};
};

// The first `position` pieces of a queue's work.
struct Point {
    std::shared_ptr<Queue> queue;
    size_t position = 0;
};

struct CUevent_st {
    CUcontext context;
    Point point = {};
    bool captured = false;
};

// Real bytes, on a device or (-1) pinned. They are freed when nothing refers to them.
struct Physical {
    int device;
    size_t size;
    char *bytes;
    bool has_rdma = false;
    Physical(int device, size_t size);
    ~Physical();
};

enum class Kind { Mapped, Allocated, Async, Pinned };

struct Mapping {
    Kind kind;
    std::shared_ptr<Physical> memory;
    std::set<int> access;
};

struct State {
    std::mutex mutex;
    std::condition_variable_any progress;
    pid_t initialised_by = 0;
    int devices = setting("STAND_IN_DEVICES", 3);
    size_t capacity = setting("STAND_IN_BYTES", 64L << 30);
    bool unordered = setting("STAND_IN_UNORDERED", 0);
    size_t most_to_write = setting("STAND_IN_HOLLOW", 0) ? 4096 : SIZE_MAX;
    // What every call answers after a fault, or at exit.
    CUresult broken = CUDA_SUCCESS;
    long fail_in = -1;
    bool refuses_peers = false;
    std::map<std::string, long> calls;
    // What runs before the next call of a function.
    std::map<std::string, std::function<void()>> preludes;

    std::map<int, CUcontext> primary;
    std::map<uintptr_t, std::shared_ptr<Queue>> streams;
    std::vector<std::shared_ptr<Queue>> queues;
    std::set<CUevent> events;
    int captures = 0, global_captures = 0;

    std::map<int, size_t> used;
    size_t async_bytes = 0, async_peak = 0;
    std::map<CUdeviceptr, size_t> reservations;
    std::map<CUdeviceptr, Mapping> mappings;
    std::map<CUmemGenericAllocationHandle, std::shared_ptr<Physical>> handles;
    unsigned long long last_id = 0;
};

// Never destroyed, because programs call the driver as they exit.
static State &state = *new State;

// Plain data, which lasts through the destructors of a thread.
static thread_local struct {
    CUcontext stack[16];
    int depth;
    CUstreamCaptureMode mode;
} thread;

static CUcontext current() {
    require(thread.depth > 0, "no context is current");
    require(thread.stack[thread.depth - 1]->alive, "the current context is destroyed");
    return thread.stack[thread.depth - 1];
}

static std::mutex &checked_mutex() {
    require(state.initialised_by != 0, "a call before cuInit");
    require(state.initialised_by == getpid(), "a call in a forked child");
    return state.mutex;
}

static void note_call(const char *name) {
    state.calls[name]++;
    if (auto prelude = state.preludes.extract(name)) state.mutex.unlock(), prelude.mapped()(), state.mutex.lock();
}

// Begins a call that works even after a fault.
#define ENTER                                          \
    std::lock_guard<std::mutex> lock(checked_mutex()); \
    note_call(__func__)

// Begins a call that gives something up or waits. It fails only after a fault.
#define CALL \
    ENTER;   \
    if (state.broken) return state.broken

// Begins a call that stand_in_fail_after can make fail.
#define FALLIBLE_CALL \
    CALL;             \
    if (state.fail_in >= 0 && state.fail_in-- == 0) return CUDA_ERROR_UNKNOWN

// For calls that a global capture bars on every thread.
static void require_no_capture() {
    require(state.global_captures == 0 || thread.mode != CU_STREAM_CAPTURE_MODE_GLOBAL,
            "an unsafe call during a capture");
}

static void run(Queue &queue, size_t position) {
    while (true) {
        // A host function runs unlocked, so another thread may be inside this queue.
        state.progress.wait(state.mutex, [&] { return !queue.running || queue.done >= position; });
        if (queue.done >= position || queue.work.empty()) return;
        auto work = std::move(queue.work.front());
        queue.work.pop_front();
        queue.running = true;
        work();
        queue.running = false;
        queue.done++;
        state.progress.notify_all();
    }
}

static std::shared_ptr<Queue> new_queue(CUcontext context) {
    return state.queues.emplace_back(new Queue{context, ++state.last_id});
}

static std::shared_ptr<Queue> queue_of(CUstream stream) {
    auto handle = reinterpret_cast<uintptr_t>(stream);
    require(handle != 2, "the per-thread stream");
    if (handle < 2) return current()->legacy;
    require(state.streams.count(handle), "a call on a destroyed stream");
    return state.streams[handle];
}
