// Just enough of the CUDA runtime, over the stand-in, for PyTorch to make, copy and free tensors on
// device 0. No kernel runs. It takes effect when it is preloaded. The runtime's statuses and
// streams are the driver's.

#include <cuda.h>
#include <dlfcn.h>

static void use_device() {
    CUcontext context;
    cuInit(0);
    if (cuCtxGetCurrent(&context), !context) cuDevicePrimaryCtxRetain(&context, 0), cuCtxPushCurrent(context);
}

static CUresult give(int *result, int value) {
    *result = value;
    return CUDA_SUCCESS;
}

extern "C" {

CUresult cudaGetDeviceCount(int *count) { return give(count, 1); }
CUresult cudaGetDevice(int *device) { return give(device, 0); }
CUresult cudaDriverGetVersion(int *version) { return give(version, CUDA_VERSION); }
CUresult cudaSetDevice(int) { return CUDA_SUCCESS; }
CUresult cudaGetLastError() { return CUDA_SUCCESS; }
CUresult cudaDeviceGetStreamPriorityRange(int *least, int *most) { return give(least, 0), give(most, 0); }
CUresult cudaGetDeviceProperties(void *, int) { return CUDA_SUCCESS; }

CUresult cudaStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
    return use_device(), cuStreamCreate(stream, flags);
}

CUresult cudaStreamIsCapturing(CUstream, int *status) { return give(status, 0); }
CUresult cudaStreamGetCaptureInfo(CUstream, int *status) { return give(status, 0); }

CUresult cudaStreamSynchronize(CUstream stream) {
    return use_device(), cuStreamSynchronize(stream);
}

CUresult cudaMemcpyAsync(void *to, const void *from, size_t size, int, CUstream stream) {
    return use_device(), cuMemcpyAsync(CUdeviceptr(to), CUdeviceptr(from), size, stream);
}

CUresult cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned, unsigned long long,
                                          int *missing) {
    *function = dlsym(RTLD_DEFAULT, name);
    if (missing) *missing = !*function;
    return CUDA_SUCCESS;
}
}
