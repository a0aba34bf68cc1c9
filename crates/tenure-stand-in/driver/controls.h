// What tests can do to the stand-in, and ask of it.
#pragma once

extern "C" {

// Runs up to `count` pieces of a stream's work, and whatever those wait for.
void stand_in_run(CUstream stream, size_t count) {
    std::lock_guard<std::mutex> lock(state.mutex);
    auto queue = queue_of(stream);
    run(*queue, queue->done + std::min(count, queue->work.size()));
}

// Runs the work of every stream, destroyed ones too, the newest stream first.
void stand_in_run_all() {
    std::lock_guard<std::mutex> lock(state.mutex);
    for (auto &queue : std::vector(state.queues.rbegin(), state.queues.rend())) run(*queue, queue->queued);
}

// The id of the capture that a stream is in, or 0.
unsigned long long stand_in_capture(CUstream stream, CUgraph *graph) {
    std::lock_guard<std::mutex> lock(state.mutex);
    *graph = queue_of(stream)->capturing;
    return *graph ? (*graph)->id : 0;
}

// Whether a network card could reach the memory at an address.
bool stand_in_has_rdma(CUdeviceptr address) {
    std::lock_guard<std::mutex> lock(state.mutex);
    return mapping_at(address)->second.memory->has_rdma;
}

// How many calls there have been to functions whose names contain `part`.
long stand_in_calls(const char *part) {
    std::lock_guard<std::mutex> lock(state.mutex);
    long total = 0;
    for (auto &[name, count] : state.calls) total += name.find(part) != name.npos ? count : 0;
    return total;
}

// The bytes in use on a device, or with -1 the pinned ones.
size_t stand_in_used(int device) {
    std::lock_guard<std::mutex> lock(state.mutex);
    return state.used[device];
}

// How many reservations, mappings, handles, streams and events exist.
size_t stand_in_objects() {
    std::lock_guard<std::mutex> lock(state.mutex);
    return state.reservations.size() + state.mappings.size() + state.handles.size() + state.streams.size() +
           state.events.size();
}

// Makes one call fail after this many more, or with -1 none. Returns whether the last is still to come.
bool stand_in_fail_after(long successes) {
    std::lock_guard<std::mutex> lock(state.mutex);
    return std::exchange(state.fail_in, successes) >= 0;
}

// Runs a function at the start of the next call with this name, while other threads' calls go on.
void stand_in_before(const char *name, void (*function)(void *), void *argument) {
    std::lock_guard<std::mutex> lock(state.mutex);
    state.preludes[name] = [=] { function(argument); };
}

// Says whether peers are refused access to mapped pages, as they are once a device has too many.
void stand_in_refuse_peers(bool refuses) {
    std::lock_guard<std::mutex> lock(state.mutex);
    state.refuses_peers = refuses;
}

// A kernel has touched a bad address, and from now on everything fails.
void stand_in_fault() {
    std::lock_guard<std::mutex> lock(state.mutex);
    state.broken = CUDA_ERROR_ILLEGAL_ADDRESS;
}
}
