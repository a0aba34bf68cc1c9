// cuBLAS and NCCL, as far as PyTorch needs them to go through the motions.
#pragma once

// A function that does nothing. In C, it may be given any arguments.
#define SUCCEEDS(name) \
    int name() { return 0; }

// One that makes a handle through its first parameter.
#define CREATES(name) \
    int name(void **handle) { return *handle = calloc(1, 1), 0; }

extern "C" {

CREATES(cublasCreate_v2) CREATES(cublasLtMatmulDescCreate) CREATES(cublasLtMatmulPreferenceCreate)
CREATES(cublasLtMatrixLayoutCreate)
SUCCEEDS(cublasDestroy_v2) SUCCEEDS(cublasSetStream_v2) SUCCEEDS(cublasSetWorkspace_v2) SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasGetMathMode) SUCCEEDS(cublasSetSmCountTarget) SUCCEEDS(cublasSgemm_v2) SUCCEEDS(cublasSgemv_v2)
SUCCEEDS(cublasSgemmEx) SUCCEEDS(cublasSgemmStridedBatched) SUCCEEDS(cublasGemmEx)
SUCCEEDS(cublasGemmStridedBatchedEx) SUCCEEDS(cublasLtMatmul) SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatmulDescSetAttribute) SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute) SUCCEEDS(cublasLtMatrixLayoutDestroy)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)

int cublasLtMatmulAlgoGetHeuristic(void *, void *, void *, void *, void *, void *, void *, int, void *, int *found) {
    return *found = 1, 0;
}

// Ranks never meet, and a collective does nothing, like any kernel.

struct Communicator {
    int ranks, rank;
};

struct UniqueId {
    char bytes[128];
};

int ncclCommInitRankConfig(Communicator **communicator, int ranks, UniqueId, int rank) {
    return *communicator = new Communicator{ranks, rank}, 0;
}

int ncclCommCount(Communicator *communicator, int *ranks) {
    return *ranks = communicator->ranks, 0;
}

int ncclCommUserRank(Communicator *communicator, int *rank) {
    return *rank = communicator->rank, 0;
}

int ncclCommGetAsyncError(Communicator *, int *error) {
    return *error = 0, 0;
}

SUCCEEDS(ncclAllGather) SUCCEEDS(ncclAllGatherConfig)
SUCCEEDS(ncclGetUniqueId) SUCCEEDS(ncclGroupStart) SUCCEEDS(ncclGroupEnd) SUCCEEDS(ncclAllReduce) SUCCEEDS(ncclBcast)
SUCCEEDS(ncclBroadcast) SUCCEEDS(ncclReduceScatter) SUCCEEDS(ncclCommFinalize) SUCCEEDS(ncclCommDestroy)
SUCCEEDS(ncclCommAbort) SUCCEEDS(ncclCommRegister) SUCCEEDS(ncclCommDeregister) SUCCEEDS(ncclAllReduceConfig)
SUCCEEDS(ncclBroadcastConfig) SUCCEEDS(ncclReduceScatterConfig)
}
