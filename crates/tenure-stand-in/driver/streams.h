// Streams, events, and the work that they order.
#pragma once

struct Piece {
    char *bytes;
    size_t size;
};

// The real bytes at the start of a range, as a device sees them now. Others are pageable host memory.
static Piece resolve(CUdeviceptr address, size_t size, int device, bool pageable) {
    if (pageable) return {reinterpret_cast<char *>(address), size};
    auto found = mapping_at(address);
    require(found != state.mappings.end(), "a stream touched unmapped memory");
    Mapping &mapping = found->second;
    size_t offset = address - found->first, left = mapping.memory->size - offset;
    // The driver copies any other memory between any devices.
    require(mapping.kind != Kind::Mapped || mapping.access.count(device), "a stream touched memory without access");
    require(mapping.kind == Kind::Mapped || size <= left, "a stream ran past the end of an allocation");
    return {mapping.memory->bytes + offset, std::min(size, left)};
}

static bool is_pageable(CUdeviceptr address) {
    return mapping_at(address) == state.mappings.end() &&
           containing(state.reservations, address, [](size_t size) { return size; }) == state.reservations.end();
}

static void add_work(Queue &queue, std::function<void()> work) {
    queue.work.push_back(std::move(work));
    queue.queued++;
}

static void add_wait(Queue &queue, Point point) {
    if (point.queue && point.queue->done < point.position) add_work(queue, [=] { run(*point.queue, point.position); });
}

// The legacy stream and the blocking streams of its context wait for each other.
static Point enqueue(CUstream stream, std::function<void()> work = nullptr) {
    auto queue = queue_of(stream), legacy = queue->context->legacy;
    if (queue->capturing) {
        require(bool(work), "a stream waits, or is waited for, during its capture");
        queue->capturing->work.push_back(std::move(work));
        return {};
    }
    if (queue->blocking) add_wait(*queue, {legacy, legacy->queued});
    if (queue == legacy)
        for (auto &other : state.queues)
            if (other->blocking && other->context == queue->context) {
                require(!other->capturing, "the legacy stream is used during a capture");
                add_wait(*queue, {other, other->queued});
            }
    if (work) add_work(*queue, std::move(work));
    return {queue, queue->queued};
}

static void copy(CUdeviceptr to, int to_device, CUdeviceptr from, int from_device, size_t size, CUstream stream) {
    bool to_pageable = is_pageable(to), from_pageable = is_pageable(from);
    enqueue(stream, [=] {
        for (size_t done = 0; done < size;) {
            Piece target = resolve(to + done, size - done, to_device, to_pageable);
            Piece source = resolve(from + done, target.size, from_device, from_pageable);
            if (size <= state.most_to_write) memcpy(target.bytes, source.bytes, source.size);
            done += source.size;
        }
    });
}

template <typename Word> static void set(CUdeviceptr at, Word value, size_t count, CUstream stream) {
    require(at % sizeof value == 0, "a misaligned fill");
    enqueue(stream, [=, device = queue_of(stream)->context->device, size = count * sizeof value] {
        for (size_t done = 0; done < size;) {
            Piece piece = resolve(at + done, size - done, device, false);
            if (size <= state.most_to_write)
                std::fill_n(reinterpret_cast<Word *>(piece.bytes), piece.size / sizeof value, value);
            done += piece.size;
        }
    });
}

static Point point_of(CUevent event) {
    require(state.events.count(event) && event->context->alive, "a call on a destroyed event");
    require(!event->captured, "a captured event is used");
    return event->point;
}

extern "C" {

// The lowest free handle is reused at once.
CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    FALLIBLE_CALL;
    uintptr_t handle = 0x100;
    while (state.streams.count(handle)) handle += 0x10;
    state.streams[handle] = new_queue(current());
    state.streams[handle]->blocking = flags != CU_STREAM_NON_BLOCKING;
    *stream = reinterpret_cast<CUstream>(handle);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    CALL;
    require(state.streams.erase(reinterpret_cast<uintptr_t>(stream)), "an unknown stream is destroyed");
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    CALL;
    *context = queue_of(stream)->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
    CALL;
    require(!queue_of(stream)->capturing, "a stream's id is asked for during its capture");
    *id = queue_of(stream)->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    CALL;
    auto graph = queue_of(stream)->capturing = new CUgraph_st{++state.last_id, mode == CU_STREAM_CAPTURE_MODE_GLOBAL};
    state.captures++;
    state.global_captures += graph->is_global;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    CALL;
    delete graph;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    CALL;
    *graph = std::exchange(queue_of(stream)->capturing, nullptr);
    require(*graph, "a capture ends that did not begin");
    state.captures--;
    state.global_captures -= (*graph)->is_global;
    return CUDA_SUCCESS;
}

// A graph is its own executable, and is never destroyed. It finds its memory anew at each launch.
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    CALL;
    for (auto &work : reinterpret_cast<CUgraph>(graph)->work) enqueue(stream, work);
    return CUDA_SUCCESS;
}

// Other threads can call the driver while the function runs.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    CALL;
    enqueue(stream, [=] { state.mutex.unlock(), function(argument), state.mutex.lock(); });
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    CALL;
    auto queue = queue_of(stream);
    if (state.captures && queue == queue->context->legacy)
        for (auto &other : state.queues)
            if (other->blocking && other->capturing) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = queue->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    CALL;
    Point point = enqueue(stream);
    run(*point.queue, point.position);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    FALLIBLE_CALL;
    require(flags == 0, "flags for a wait");
    add_wait(*enqueue(stream).queue, point_of(event));
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned) {
    FALLIBLE_CALL;
    state.events.insert(*event = new CUevent_st{current()});
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    CALL;
    require(state.events.erase(event) && event->context->alive, "a destroyed event is destroyed");
    delete event;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    FALLIBLE_CALL;
    require(state.events.count(event), "a call on a destroyed event");
    require(event->context == queue_of(stream)->context, "an event and a stream of different contexts");
    event->captured = queue_of(stream)->capturing != nullptr;
    if (!event->captured && !state.unordered) event->point = enqueue(stream);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    FALLIBLE_CALL;
    require_no_capture();
    Point point = point_of(event);
    return !point.queue || point.queue->done >= point.position ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
    CALL;
    require_no_capture();
    if (Point point = point_of(event); point.queue) run(*point.queue, point.position);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    FALLIBLE_CALL;
    int device = queue_of(stream)->context->device;
    copy(to, device, from, device, size, stream);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                           size_t size, CUstream stream) {
    FALLIBLE_CALL;
    copy(to, to_context->device, from, from_context->device, size, stream);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr at, unsigned char value, size_t count, CUstream stream) {
    FALLIBLE_CALL;
    set(at, value, count, stream);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr at, unsigned value, size_t count, CUstream stream) {
    FALLIBLE_CALL;
    set(at, value, count, stream);
    return CUDA_SUCCESS;
}
}
