// Enough of the CUDA runtime, over the stand-in, for PyTorch to run whole programs. It takes effect when
// it is preloaded. Copies and fills are real, and so are streams, events and graphs of them. A kernel
// does nothing, so every computed value is garbage.
//
// The runtime's statuses, streams, events and graphs are the driver's.

#include <cuda.h>
#include <dlfcn.h>
#include <driver_types.h>

#include <climits>
#include <cstdlib>
#include <cstring>
#include <string>

#include "libraries.h"

extern "C" unsigned long long stand_in_capture(CUstream, CUgraph *);

static thread_local int current_device;

static CUcontext context_of(int device) {
    CUcontext context;
    cuInit(0), cuDevicePrimaryCtxRetain(&context, device);
    return context;
}

static void use_device() {
    cuCtxSetCurrent(context_of(current_device));
}

template <typename Result, typename Value> static CUresult give(Result *result, Value value) {
    if (result) *result = value;
    return CUDA_SUCCESS;
}

// 0 for pageable host memory.
static unsigned type_of(const void *address) {
    unsigned type = 0;
    cuInit(0), cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CUdeviceptr(address));
    return type;
}

static CUresult missing() {
    return CUDA_ERROR_NOT_SUPPORTED;
}

// A function that is one of the driver's, in the current device's context.
#define FORWARD(name, parameters, call) \
    CUresult name parameters { return use_device(), call; }

extern "C" {

CUresult cudaGetDeviceCount(int *count) { return cuInit(0), cuDeviceGetCount(count); }
CUresult cudaGetDevice(int *device) { return give(device, current_device); }
CUresult cudaSetDevice(int device) { return current_device = device, use_device(), CUDA_SUCCESS; }
CUresult cudaDriverGetVersion(int *version) { return give(version, CUDA_VERSION); }
CUresult cudaDeviceGetStreamPriorityRange(int *least, int *most) { return give(least, 0), give(most, 0); }
FORWARD(cudaDeviceCanAccessPeer, (int *can, int device, int peer), cuDeviceCanAccessPeer(can, device, peer))
FORWARD(cudaDeviceSynchronize, (), cuCtxSynchronize())
SUCCEEDS(cudaDeviceEnablePeerAccess) SUCCEEDS(cudaGetLastError) SUCCEEDS(cudaPeekAtLastError)

CUresult cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    *properties = {};
    strcpy(properties->name, "stand-in");
    properties->major = 9, properties->multiProcessorCount = 4, properties->warpSize = 32;
    properties->maxThreadsPerBlock = 1024, properties->maxThreadsPerMultiProcessor = 2048;
    properties->sharedMemPerBlock = 48 << 10;
    properties->sharedMemPerBlockOptin = properties->sharedMemPerMultiprocessor = 227 << 10;
    properties->regsPerMultiprocessor = properties->regsPerBlock = 64 << 10;
    properties->maxBlocksPerMultiProcessor = 32;
    for (int axis : {0, 1, 2}) properties->maxThreadsDim[axis] = 1024, properties->maxGridSize[axis] = 65535;
    properties->maxGridSize[0] = INT_MAX;
    return cuInit(0), cuDeviceTotalMem(&properties->totalGlobalMem, device);
}

CUresult cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
    return give(value, attribute == cudaDevAttrComputeCapabilityMajor   ? 9
                       : attribute == cudaDevAttrComputeCapabilityMinor ? 0
                                                                        : 1024);
}

CUresult cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned, unsigned long long,
                                          int *status) {
    *function = dlsym(RTLD_DEFAULT, (std::string(name) + "_v2").c_str()) ?: dlsym(RTLD_DEFAULT, name);
    if (!*function) *function = reinterpret_cast<void *>(missing);
    return give(status, 0);
}

// Memory.

FORWARD(cudaMemGetInfo, (size_t *free, size_t *total), cuMemGetInfo(free, total))
FORWARD(cudaMalloc, (CUdeviceptr *address, size_t size), size ? cuMemAlloc(address, size) : give(address, 0))
FORWARD(cudaFree, (CUdeviceptr address), address ? (cuCtxSynchronize(), cuMemFree(address)) : CUDA_SUCCESS)
FORWARD(cudaHostAlloc, (void **address, size_t size), cuMemHostAlloc(address, size, CU_MEMHOSTALLOC_PORTABLE))
FORWARD(cudaFreeHost, (void *address), cuMemFreeHost(address))
FORWARD(cudaMemsetAsync, (CUdeviceptr at, int value, size_t size, CUstream stream),
        cuMemsetD8Async(at, value, size, stream))
FORWARD(cudaMemcpyPeerAsync, (CUdeviceptr to, int target, CUdeviceptr from, int source, size_t size, CUstream stream),
        cuMemcpyPeerAsync(to, context_of(target), from, context_of(source), size, stream))
SUCCEEDS(cudaIpcGetMemHandle) SUCCEEDS(cudaIpcGetEventHandle)

// The caller may free pageable memory as soon as this returns.
CUresult cudaMemcpyAsync(void *to, const void *from, size_t size, int, CUstream stream) {
    use_device();
    CUresult result = cuMemcpyAsync(CUdeviceptr(to), CUdeviceptr(from), size, stream);
    return result || (type_of(to) && type_of(from)) ? result : cuStreamSynchronize(stream);
}

CUresult cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *address) {
    *attributes = {};
    attributes->type = cudaMemoryType(type_of(address)), attributes->device = current_device;
    return CUDA_SUCCESS;
}

// Streams and events. A program that polls is waiting, so a query lets the work run.

FORWARD(cudaStreamCreateWithPriority, (CUstream *stream, unsigned flags), cuStreamCreate(stream, flags))
FORWARD(cudaStreamCreateWithFlags, (CUstream *stream, unsigned flags), cuStreamCreate(stream, flags))
FORWARD(cudaStreamCreate, (CUstream *stream), cuStreamCreate(stream, 0))
FORWARD(cudaStreamDestroy, (CUstream stream), cuStreamDestroy(stream))
FORWARD(cudaStreamSynchronize, (CUstream stream), cuStreamSynchronize(stream))
FORWARD(cudaStreamQuery, (CUstream stream), cuStreamSynchronize(stream))
FORWARD(cudaStreamWaitEvent, (CUstream stream, CUevent event), cuStreamWaitEvent(stream, event, 0))
FORWARD(cudaEventCreateWithFlags, (CUevent *event, unsigned flags), cuEventCreate(event, flags))
FORWARD(cudaEventDestroy, (CUevent event), cuEventDestroy(event))
FORWARD(cudaEventRecord, (CUevent event, CUstream stream), cuEventRecord(event, stream))
FORWARD(cudaEventRecordWithFlags, (CUevent event, CUstream stream), cuEventRecord(event, stream))
FORWARD(cudaEventSynchronize, (CUevent event), cuEventSynchronize(event))
FORWARD(cudaEventQuery, (CUevent event), cuEventSynchronize(event))
CUresult cudaEventElapsedTime(float *milliseconds) { return give(milliseconds, 0); }

// Graphs.

FORWARD(cudaThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *mode), cuThreadExchangeStreamCaptureMode(mode))
FORWARD(cudaStreamBeginCapture, (CUstream stream, CUstreamCaptureMode mode), cuStreamBeginCapture(stream, mode))
FORWARD(cudaStreamEndCapture, (CUstream stream, CUgraph *graph), cuStreamEndCapture(stream, graph))
FORWARD(cudaStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status), cuStreamIsCapturing(stream, status))
FORWARD(cudaGraphLaunch, (CUgraphExec graph, CUstream stream), cuGraphLaunch(graph, stream))
CUresult cudaGraphInstantiate(CUgraph *executable, CUgraph graph) { return give(executable, graph); }
CUresult cudaGraphInstantiateWithFlags(CUgraph *executable, CUgraph graph) { return give(executable, graph); }
CUresult cudaGraphGetNodes(CUgraph, void *, size_t *count) { return give(count, 1); }
SUCCEEDS(cudaGraphDestroy) SUCCEEDS(cudaGraphExecDestroy)

CUresult cudaStreamGetCaptureInfo(CUstream stream, int *status, unsigned long long *id, CUgraph *result) {
    CUgraph graph;
    use_device(), give(id, stand_in_capture(stream, &graph));
    return give(result, graph), give(status, graph != nullptr);
}

// Kernels.

SUCCEEDS(__cudaGetKernel) SUCCEEDS(__cudaLaunchKernel) SUCCEEDS(__cudaPushCallConfiguration)
SUCCEEDS(__cudaPopCallConfiguration) SUCCEEDS(cudaLaunchKernel) SUCCEEDS(cudaLaunchKernelExC)
SUCCEEDS(cudaFuncSetAttribute)
CUresult cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *count) { return give(count, 1); }
CUresult cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *count) { return give(count, 1); }

CUresult cudaFuncGetAttributes(cudaFuncAttributes *attributes) {
    attributes->maxThreadsPerBlock = 1024, attributes->numRegs = 32, attributes->sharedSizeBytes = 0;
    attributes->ptxVersion = attributes->binaryVersion = 90;
    return CUDA_SUCCESS;
}
}
