// The driver, its devices and their contexts.
#pragma once

static bool has_virtual_memory(int device) {
    return device == 0 || device < state.devices - 1;
}

static bool has_rdma(int device) {
    return device == 0;
}

static CUcontext new_context(int device) {
    auto context = new CUctx_st{device, true, nullptr};
    context->legacy = new_queue(context);
    return context;
}

static void push(CUcontext context) {
    require(context && context->alive, "a destroyed context is made current");
    require(thread.depth < 16, "contexts are pushed and not popped");
    thread.stack[thread.depth++] = context;
}

// The driver also exports these, with older signatures.
#ifndef NVIDIA_HEADER
#define OUTDATED(name) \
    extern "C" CUresult name() { misuse(#name " was looked up without its suffix"); }
OUTDATED(cuMemAlloc)
OUTDATED(cuMemFree)
OUTDATED(cuMemGetInfo)
OUTDATED(cuDeviceTotalMem)
OUTDATED(cuCtxPushCurrent)
OUTDATED(cuCtxPopCurrent)
OUTDATED(cuStreamDestroy)
OUTDATED(cuEventDestroy)
#endif

extern "C" {

CUresult cuDriverGetVersion(int *version) {
    *version = setting("STAND_IN_VERSION", 13000);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_OUT_OF_MEMORY     ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                                                  : nullptr;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
    require(flags == 0, "flags for cuInit");
    if (long answer = setting("STAND_IN_INIT", 0)) return CUresult(answer);
    if (state.devices == 0) return CUDA_ERROR_NO_DEVICE;
    std::lock_guard<std::mutex> lock(state.initialised_by ? checked_mutex() : state.mutex);
    if (!state.initialised_by) atexit([] { state.broken = CUDA_ERROR_DEINITIALIZED; });
    state.initialised_by = getpid();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    CALL;
    *count = state.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int number) {
    CALL;
    *device = number;
    return 0 <= number && number < state.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    CALL;
    // It has no other feature.
    *value = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED       ? has_virtual_memory(device)
             : attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED ? has_rdma(device)
                                                                                        : 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    CALL;
    *can = device + peer == 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice) {
    CALL;
    *bytes = state.capacity;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    CALL;
    if (!state.primary[device]) state.primary[device] = new_context(device);
    *context = state.primary[device];
    return CUDA_SUCCESS;
}

// PyTorch asks this, and makes no call on a device whose context is not active.
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *flags, int *active) {
    *flags = 0, *active = 1;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *, unsigned, CUdevice device) {
    CALL;
    push(*context = new_context(device));
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    CALL;
    context->alive = false;
    thread.depth -= thread.depth > 0 && thread.stack[thread.depth - 1] == context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    ENTER;
    if (state.broken == CUDA_ERROR_DEINITIALIZED) return state.broken;
    push(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    ENTER;
    *context = current();
    thread.depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER;
    thread.depth -= thread.depth > 0;
    push(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER;
    *context = thread.depth ? thread.stack[thread.depth - 1] : nullptr;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    CALL;
    *device = current()->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    CALL;
    require(state.captures == 0, "a context is synchronised during a capture");
    for (auto &queue : std::vector(state.queues))
        if (queue->context == current() && !state.unordered) run(*queue, queue->queued);
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER;
    std::swap(*mode, thread.mode);
    return CUDA_SUCCESS;
}
}
