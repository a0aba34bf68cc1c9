// A strict stand-in for libcuda.so.1.
//
// Its devices hold real bytes at addresses that the host cannot touch. Work that is queued on a stream
// runs only when the host waits for it or a test calls stand_in_run, and finds its memory only then.
// A misuse of the driver prints "stand-in:" and the cause, and aborts.
//
//   STAND_IN_DEVICES    how many devices there are; 3. The last of several has no virtual memory,
//                       only 0 has RDMA, and only 0 and 1 are peers.
//   STAND_IN_BYTES      the memory of each; 64 GiB
//   STAND_IN_VERSION    the CUDA version; 13000
//   STAND_IN_INIT       what cuInit answers; 0
//   STAND_IN_HOLLOW     1 only checks the copies and fills of over 4 KiB, so that large programs need no memory
//   STAND_IN_UNORDERED  1 takes the ordering out: an event is complete as soon as it is recorded
//
// With -DNVIDIA_HEADER it is compiled against cuda.h instead of abi.h, which checks every signature.

#ifdef NVIDIA_HEADER
#include <cuda.h>
#else
#include "abi.h"
#endif

#include "state.h"

#include "contexts.h"
#include "memory.h"
#include "streams.h"

#include "controls.h"
