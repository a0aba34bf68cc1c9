/* tenure: a tensor memory manager. Generated from the Rust source; do not edit.
 *
 * Any thread may call any function. A function that fails returns null or a status other than
 * TENURE_OK, changes nothing, and leaves the reason in tenure_last_error(). Handles are opaque, and
 * a null one is an error, except that destroying null does nothing. */

#ifndef TENURE_H
#define TENURE_H

#include <stddef.h>
#include <stdint.h>

// The version of this header.
#define TENURE_VERSION "0.1.0"
#define TENURE_VERSION_MAJOR 0
#define TENURE_VERSION_MINOR 1
#define TENURE_VERSION_PATCH 0

// A place that is ordinary host memory. A device's place is its number.
#define TENURE_HOST -1

// A place that is page-locked host memory.
#define TENURE_PINNED -2

// The place of a null handle.
#define TENURE_NOWHERE -3

// A role: the tensor is passed from operator to operator within a run.
#define TENURE_ACTIVATION 0

// A role: the tensor is written once and read by every run. It needs no finishing.
#define TENURE_CONSTANT 1

// A role: the tensor is one operator's working memory.
#define TENURE_SCRATCH 2

// A flag for planning a model: a reshape or a slice does not lie in its input.
#define TENURE_NO_VIEWS 1

// A flag for planning a model: an element-wise operator does not write over its input.
#define TENURE_NO_IN_PLACE 2

// A flag for planning a model: the inputs of a concatenation do not lie in its output.
#define TENURE_NO_CONCATENATION 4

// A flag for allocating: the bytes must be zero.
#define TENURE_ZEROED 1

// How a call ended. Later releases may add values.
typedef enum tenure_status {
  // It succeeded.
  TENURE_OK = 0,
  // The pool's limit was reached, or its back end had no memory.
  TENURE_OUT_OF_MEMORY = 1,
  // A handle was null, or a size, alignment or setting was bad.
  TENURE_INVALID_ARGUMENT = 2,
  // The address is null, foreign, interior or already freed.
  TENURE_UNKNOWN_ADDRESS = 3,
  // Anything else.
  TENURE_FAILED = 4,
  // It is proved that no plan fits the capacity.
  TENURE_IMPOSSIBLE = 5,
  // Time ran out before a plan was found to fit, or before an arena was free.
  TENURE_TIMED_OUT = 6,
  // The CUDA driver is missing or too old, or has no such device.
  TENURE_NO_DEVICE = 7,
} tenure_status;

// One run's memory, or a layout's constants.
typedef struct tenure_arena tenure_arena;

// A set of like arenas, one for each run that may be under way at once.
typedef struct tenure_arenas tenure_arenas;

// A share of a buffer, which keeps its memory valid.
typedef struct tenure_buffer tenure_buffer;

// The settings for new pools. One thread at a time may change it.
typedef struct tenure_builder tenure_builder;

// Where every tensor lies. In the functions that describe one, any output may be null.
typedef struct tenure_layout tenure_layout;

// When tensors start and finish. Tensors are numbered from 0 as they start. Only one thread may
// change it at a time.
typedef struct tenure_lifetimes tenure_lifetimes;

// A model file, and the sizes to plan it for. Only one thread may change it at a time.
typedef struct tenure_model tenure_model;

// Settings for planning. Only one thread may change it at a time.
typedef struct tenure_planner tenure_planner;

// A handle to a pool.
typedef struct tenure_pool tenure_pool;

// A trace that is being recorded.
typedef struct tenure_recording tenure_recording;

// Buffers by address. It holds one share of each.
typedef struct tenure_registry tenure_registry;

// A CUDA stream. It may be destroyed with work pending, and before its blocks are freed.
typedef struct tenure_stream tenure_stream;

// A source of memory for pools. Later releases may add fields at the end, for which zero is the default.
//
// Any thread may call the functions, several at once. A pool may be locked meanwhile, so they must not
// call it. They must not throw.
typedef struct tenure_backend {
  // A short name, for reports. It is copied.
  const char *name;
  // TENURE_HOST, TENURE_PINNED, or a device's number. tenure never reads or writes a device's memory.
  int32_t place;
  // The first argument of each function.
  void *context;
  // Returns a new region of `bytes`, at a multiple of `align`, or null.
  void *(*acquire)(void *context, size_t bytes, size_t align);
  // Takes a region back, with the size and alignment that were asked for.
  void (*release)(void *context, void *region, size_t bytes, size_t align);
  // Zeroes a part of a region, and returns 0 if it could. It may be null, and a device then has no
  // TENURE_ZEROED.
  int (*zero)(void *context, void *address, size_t bytes);
  // Is called once, when the last builder and pool are gone. It may be null.
  void (*destroy)(void *context);
} tenure_backend;

// Frees adopted memory. It is called once, on the thread that drops the last share.
typedef void (*tenure_deleter)(void *address, void *context);

// A pool's figures at one moment. Later releases may add fields at the end.
typedef struct tenure_stats {
  // The bytes that live blocks asked for.
  uint64_t live_bytes;
  // The most live bytes at once: exact on one thread, else within 1 MiB for each thread.
  uint64_t peak_live_bytes;
  // The memory held from the back end.
  uint64_t reserved_bytes;
  // The most reserved bytes at once.
  uint64_t peak_reserved_bytes;
  // Reserved bytes that are not live.
  uint64_t cached_bytes;
  // How many blocks are live.
  uint64_t live_blocks;
  // How many blocks have been allocated.
  uint64_t allocations;
  // The bytes that they asked for, together.
  uint64_t allocated_bytes;
  // Calls to the back end for memory.
  uint64_t backend_acquires;
  // Calls to the back end that give memory back.
  uint64_t backend_releases;
  // Calls to the back end that moved pages.
  uint64_t backend_moves;
  // The bytes that those moved.
  uint64_t moved_bytes;
  // Frees of an address that was not a live block's.
  uint64_t invalid_frees;
  // How often the pool made the host wait for a stream.
  uint64_t stream_waits;
} tenure_stats;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes an empty set whose arenas are large enough for any one of `count` layouts.
struct tenure_arenas *tenure_arenas_new(const struct tenure_layout *const *layouts, size_t count);

// Adds `count` zeroed arenas from a pool: all of them, or none.
enum tenure_status tenure_arenas_populate(const struct tenure_arenas *arenas,
                                          const struct tenure_pool *pool,
                                          size_t count);

// Frees the idle arenas now, and the others as they are released.
enum tenure_status tenure_arenas_clear(const struct tenure_arenas *arenas);

// Destroys a set. Arenas in use stay valid until they are released.
void tenure_arenas_destroy(struct tenure_arenas *arenas);

// Takes an arena. If all are in use it waits: for ever if `milliseconds` is negative, and else that
// long before it fails with TENURE_TIMED_OUT. It fails at once if the set is not populated.
struct tenure_arena *tenure_arenas_acquire(const struct tenure_arenas *arenas, int64_t milliseconds);

// Allocates a layout's constants, zeroed. One copy serves all runs.
struct tenure_arena *tenure_arena_for_constants(const struct tenure_pool *pool,
                                                const struct tenure_layout *layout);

// A tensor's address. `bytes` is its size in this run, which may be less than planned but not more.
void *tenure_arena_tensor(const struct tenure_arena *arena,
                          const struct tenure_layout *layout,
                          size_t tensor,
                          uint64_t bytes);

// Keeps an arena's memory, once it is freed, from reuse until the work queued on a stream has run.
// The next run to acquire the arena must still order itself after that work.
enum tenure_status tenure_arena_mark_used_by(const struct tenure_arena *arena,
                                             const struct tenure_stream *stream);

// Gives a run's arena back to its set, or frees constants.
void tenure_arena_release(struct tenure_arena *arena);

// Settings for a back end of your own, which is copied. Pass `sizeof *backend` as `backend_size`. Blocks are
// aligned to 64 bytes, and on a device to 256. After a failure, `destroy` is not called.
struct tenure_builder *tenure_builder_new_custom(const struct tenure_backend *backend, size_t backend_size);

// Why this thread's last failed call failed; empty if none has. Valid until its next failure.
const char *tenure_last_error(void);

// The status of this thread's last failed call, for functions that return null.
enum tenure_status tenure_last_status(void);

// Settings for the back end "host" (the platform's best for host memory), "heap" or "pinned".
struct tenure_builder *tenure_builder_new(const char *backend);

// Settings for a simulated device of this capacity, whose addresses lead nowhere.
struct tenure_builder *tenure_builder_new_simulated(size_t capacity);

// Sets the most memory to hold, live or cached: 4 KiB or more. By default there is no limit.
enum tenure_status tenure_builder_set_limit(struct tenure_builder *builder, size_t bytes);

// Sets the most free memory to keep. With 0, each request goes straight to the back end.
enum tenure_status tenure_builder_set_cache_limit(struct tenure_builder *builder, size_t bytes);

// Sets how long memory may stay idle: 10 ms or more, by default 10 s. With 0 it stays until a trim,
// and the pool starts no thread.
enum tenure_status tenure_builder_set_decay(struct tenure_builder *builder, uint64_t milliseconds);

// Sets whether host memory that is used densely may have huge pages: 0 for no. By default it may.
enum tenure_status tenure_builder_set_huge_pages(struct tenure_builder *builder, int allowed);

// Sets the most physical memory that the process and its forks may take: 32 MiB or more. Near it, the pool
// keeps its idle blocks in a file. One pool of a process can have this, on the Linux host back end.
enum tenure_status tenure_builder_set_ram(struct tenure_builder *builder, size_t bytes);

// Sets the folder of that file, on a local disk. By default the pool finds one.
enum tenure_status tenure_builder_set_spill_dir(struct tenure_builder *builder, const char *folder);

// Destroys the settings. Pools made from them go on.
void tenure_builder_destroy(struct tenure_builder *builder);

// Loads the CUDA driver, and gives the number of devices that it finds.
enum tenure_status tenure_device_count(uint32_t *count);

// Settings for a CUDA device.
struct tenure_builder *tenure_builder_new_cuda(uint32_t device);

// A new handle to the process's pool for a CUDA device. TENURE_DEVICE_LIMIT sets its limit.
struct tenure_pool *tenure_pool_device(uint32_t device);

// A new handle to the process's pool of pinned memory. TENURE_PINNED_LIMIT sets its limit.
struct tenure_pool *tenure_pool_pinned(void);

// Where a pool's memory lies: a device's number, TENURE_HOST or TENURE_PINNED.
int32_t tenure_pool_place(const struct tenure_pool *pool);

// Where a buffer lies, as for tenure_pool_place.
int32_t tenure_buffer_place(const struct tenure_buffer *buffer);

// Destroys a layout. Arenas made for it keep their memory.
void tenure_layout_destroy(struct tenure_layout *layout);

// Gives what one role's tensors would take with no reuse, what they take as planned, and the
// least that they could.
enum tenure_status tenure_layout_totals(const struct tenure_layout *layout,
                                        uint32_t role,
                                        uint64_t *total_bytes,
                                        uint64_t *planned_bytes,
                                        uint64_t *lower_bound);

// Gives the number of blocks, for callers that allocate them on their own.
enum tenure_status tenure_layout_block_count(const struct tenure_layout *layout, size_t *count);

// Gives a block's size and alignment, and 1 if it holds constants or else 0.
enum tenure_status tenure_layout_block(const struct tenure_layout *layout,
                                       size_t block,
                                       uint64_t *bytes,
                                       uint64_t *alignment,
                                       uint32_t *constant);

// Gives the number and the planned size of the tensor with a name.
enum tenure_status tenure_layout_find(const struct tenure_layout *layout,
                                      const char *name,
                                      size_t *tensor,
                                      uint64_t *bytes);

// Gives a tensor's block, and its offset in that.
enum tenure_status tenure_layout_locate(const struct tenure_layout *layout,
                                        size_t tensor,
                                        size_t *block,
                                        uint64_t *offset);

// Makes a record with no tensors.
struct tenure_lifetimes *tenure_lifetimes_new(void);

// Destroys a record. Layouts planned from it stay valid.
void tenure_lifetimes_destroy(struct tenure_lifetimes *lifetimes);

// Starts a tensor, aligned to 64 bytes, and gives its number. Start an operator's outputs before
// you finish its inputs.
enum tenure_status tenure_lifetimes_start(struct tenure_lifetimes *lifetimes,
                                          uint32_t role,
                                          uint64_t bytes,
                                          size_t *tensor);

// Starts a sub-tensor, `offset` bytes into an unfinished parent, which it keeps alive.
enum tenure_status tenure_lifetimes_start_inside(struct tenure_lifetimes *lifetimes,
                                                 size_t parent,
                                                 uint64_t offset,
                                                 uint64_t bytes,
                                                 size_t *tensor);

// Ends a tensor's lifetime.
enum tenure_status tenure_lifetimes_finish(struct tenure_lifetimes *lifetimes, size_t tensor);

// Gives a tensor a unique name, for errors and tenure_layout_find. The name is copied.
enum tenure_status tenure_lifetimes_set_name(struct tenure_lifetimes *lifetimes,
                                             size_t tensor,
                                             const char *name);

// Sets the alignment of a tensor's address, a power of two.
enum tenure_status tenure_lifetimes_set_alignment(struct tenure_lifetimes *lifetimes,
                                                  size_t tensor,
                                                  uint64_t alignment);

// Plans in offset mode: one block for a run's tensors and one for the constants. A null planner
// means the defaults: the smallest arena found in 10 seconds on every core.
struct tenure_layout *tenure_lifetimes_plan(const struct tenure_lifetimes *lifetimes,
                                            const struct tenure_planner *planner);

// Plans in blob mode: a few whole blocks, each holding one tensor at a time.
struct tenure_layout *tenure_lifetimes_plan_blobs(const struct tenure_lifetimes *lifetimes);

// Makes the default settings.
struct tenure_planner *tenure_planner_new(void);

// Destroys settings.
void tenure_planner_destroy(struct tenure_planner *planner);

// Stops at the first plan that fits. Planning fails with TENURE_IMPOSSIBLE or TENURE_TIMED_OUT if
// none is found.
enum tenure_status tenure_planner_set_capacity(struct tenure_planner *planner, uint64_t bytes);

// Settles for the best plan so far after this long.
enum tenure_status tenure_planner_set_time_limit(struct tenure_planner *planner, uint64_t milliseconds);

// Limits the search by work instead of time, so that the same input always gives the same plan.
enum tenure_status tenure_planner_set_steps(struct tenure_planner *planner, uint64_t steps);

// Uses at most this many threads. 0 means one for each core.
enum tenure_status tenure_planner_set_threads(struct tenure_planner *planner, size_t threads);

// Allocates from the default pool, 64-byte aligned. Zero bytes get an address of their own.
// TENURE_LIMIT, TENURE_CACHE_LIMIT, TENURE_RAM, TENURE_SPILL_DIR, TENURE_DECAY and TENURE_HUGE_PAGES
// configure that pool.
void *tenure_malloc(size_t bytes);

// Allocates zeros from the default pool. Fresh pages cost nothing until they are used.
void *tenure_calloc(size_t count, size_t size);

// Changes the size of a block of the default pool, in place if there is room. A null block is allocated.
// After a failure the block is as it was.
void *tenure_realloc(void *address, size_t bytes);

// The bytes that the default pool set aside for a block, or 0 for a bad address. Only those that were asked
// for may be used, and tenure_realloc can grow it this far without moving it.
size_t tenure_allocated_size(const void *address);

// Frees a block of the default pool. Null does nothing. Any other bad address is counted, printed
// the first time, and ignored.
void tenure_free(void *block);

// Gives the default pool's free memory back to the system.
void tenure_trim(void);

// Reads an ONNX or TFLite file.
struct tenure_model *tenure_model_open(const char *path);

// Destroys a model. Layouts planned from it stay valid.
void tenure_model_destroy(struct tenure_model *model);

// Gives a size to a named dimension of an ONNX model, such as "batch".
enum tenure_status tenure_model_set_dim(struct tenure_model *model, const char *symbol, uint64_t size);

// Gives the shape of an ONNX model's input, or the largest shape of a tensor that cannot be inferred.
enum tenure_status tenure_model_set_shape(struct tenure_model *model,
                                          const char *tensor,
                                          const uint64_t *sizes,
                                          size_t rank);

// Plans one block for a run of the operators in their stored order. tenure_layout_find gives the tensors by
// name; weights are not among them. The planner may be null. `flags` is 0, or the TENURE_NO_ flags for the
// ways of sharing bytes that your kernels lack.
struct tenure_layout *tenure_model_plan(const struct tenure_model *model,
                                        const struct tenure_planner *planner,
                                        uint32_t flags);

// Makes a pool.
struct tenure_pool *tenure_pool_new(const struct tenure_builder *builder);

// A new handle to the default pool, which tenure_malloc uses.
struct tenure_pool *tenure_pool_default(void);

// Makes the process's default pool for the place of the builder's back end. It fails once that
// pool has been used.
enum tenure_status tenure_configure_default(const struct tenure_builder *builder);

// Destroys a handle. The pool and its blocks go with the last handle, registry or buffer.
void tenure_pool_destroy(struct tenure_pool *pool);

// Allocates a block. `align` is 0 for the pool's own, or a power of two up to 2 MiB. `flags` is 0
// or TENURE_ZEROED.
void *tenure_pool_alloc(const struct tenure_pool *pool, size_t bytes, size_t align, uint32_t flags);

// Changes a block's size, in place if there is room. A null block is allocated. TENURE_ZEROED
// applies to the added bytes. After a failure the block is as it was.
void *tenure_pool_realloc(const struct tenure_pool *pool,
                          void *address,
                          size_t bytes,
                          size_t align,
                          uint32_t flags);

// Frees a block. Null does nothing. Any other bad address is an error, and is counted.
enum tenure_status tenure_pool_free(const struct tenure_pool *pool, void *address);

// Gives the requested size of the live block that starts at an address.
enum tenure_status tenure_pool_size_of(const struct tenure_pool *pool, const void *address, size_t *bytes);

// Gives the bytes that the pool set aside for that block. Only those that were asked for may be used.
enum tenure_status tenure_pool_allocated_size_of(const struct tenure_pool *pool,
                                                 const void *address,
                                                 size_t *bytes);

// Gives the pool's free memory back to its back end.
enum tenure_status tenure_pool_trim(const struct tenure_pool *pool);

// Writes each later allocation of a pool, and its free, to a file for `tenure replay`.
struct tenure_recording *tenure_recording_start(const struct tenure_pool *pool, const char *path);

// Marks the end of one iteration of the program.
enum tenure_status tenure_recording_step(const struct tenure_recording *recording);

// Ends the trace and destroys the handle, even if writing failed.
enum tenure_status tenure_recording_finish(struct tenure_recording *recording);

// An empty registry that allocates from a pool.
struct tenure_registry *tenure_registry_new(const struct tenure_pool *pool);

// Drops the registry's shares and destroys it.
void tenure_registry_destroy(struct tenure_registry *registry);

// Allocates a buffer and registers it. The arguments are those of tenure_pool_alloc.
void *tenure_registry_alloc(const struct tenure_registry *registry,
                            size_t bytes,
                            size_t align,
                            uint32_t flags);

// Registers host memory from elsewhere, without a copy. The deleter may be null. After a failure
// the memory is still the caller's.
enum tenure_status tenure_registry_adopt(const struct tenure_registry *registry,
                                         void *address,
                                         size_t bytes,
                                         tenure_deleter deleter,
                                         void *context);

// Gives the requested size of the buffer at an address.
enum tenure_status tenure_registry_size_of(const struct tenure_registry *registry,
                                           const void *address,
                                           size_t *bytes);

// A new share of the buffer at an address.
struct tenure_buffer *tenure_registry_get(const struct tenure_registry *registry, const void *address);

// Drops the registry's share of the buffer at an address. Other shares stay valid.
enum tenure_status tenure_registry_free(const struct tenure_registry *registry, const void *address);

// Drops the registry's share of every buffer.
enum tenure_status tenure_registry_clear(const struct tenure_registry *registry);

// How many addresses are registered.
size_t tenure_registry_count(const struct tenure_registry *registry);

// The address of a buffer's first byte.
void *tenure_buffer_address(const struct tenure_buffer *buffer);

// The bytes that were asked for.
size_t tenure_buffer_size(const struct tenure_buffer *buffer);

// Drops a share. The memory goes back with the last one.
void tenure_buffer_destroy(struct tenure_buffer *buffer);

// Fills in a pool's figures. Pass `sizeof *stats` as `stats_size`: no more is written, and fields
// that this release lacks are zero.
enum tenure_status tenure_pool_stats(const struct tenure_pool *pool,
                                     struct tenure_stats *stats,
                                     size_t stats_size);

// Starts the peaks again from the present.
enum tenure_status tenure_pool_reset_peaks(const struct tenure_pool *pool);

// A new stream on a device, which does not wait for the default one.
struct tenure_stream *tenure_stream_new(uint32_t device);

// Wraps the application's own CUstream or cudaStream_t, of any context of the device. Null is the
// legacy default stream. Destroy the wrapper after queuing the last work that uses tenure's memory,
// and before destroying the stream.
struct tenure_stream *tenure_stream_wrap(uint32_t device, void *handle);

// Destroys a stream, or only the wrapper of the application's own.
void tenure_stream_destroy(struct tenure_stream *stream);

// The CUstream or cudaStream_t, for launching kernels.
void *tenure_stream_handle(const struct tenure_stream *stream);

// Makes later work on a stream wait for what is queued on another. The host does not wait.
enum tenure_status tenure_stream_wait_for(const struct tenure_stream *stream,
                                          const struct tenure_stream *other);

// Waits for everything that is queued.
enum tenure_status tenure_stream_synchronize(const struct tenure_stream *stream);

// Queues a copy between any memory of the host or the stream's device. Like a kernel, it needs its
// blocks to be allocated on the stream or marked as used by it.
enum tenure_status tenure_stream_copy(const struct tenure_stream *stream,
                                      void *to,
                                      const void *from,
                                      size_t bytes);

// Queues the filling of pinned or device memory with `count` values of `value_size` bytes. It needs
// of its block what tenure_stream_copy does.
enum tenure_status tenure_stream_fill(const struct tenure_stream *stream,
                                      void *at,
                                      const void *value,
                                      size_t value_size,
                                      size_t count);

// Like tenure_pool_alloc, for work on a stream, from a device's pool or a pinned one. Neither this
// nor tenure_pool_free waits: the block is reused only after the work that is queued at its free.
void *tenure_pool_alloc_on(const struct tenure_pool *pool,
                           size_t bytes,
                           size_t align,
                           uint32_t flags,
                           const struct tenure_stream *stream);

// Says that a stream uses a block which was not allocated on it. The block is then reused only
// after the work that is queued there at its free. A registry's blocks count too.
enum tenure_status tenure_pool_mark_used_by(const struct tenure_pool *pool,
                                            const void *address,
                                            const struct tenure_stream *stream);

// Like tenure_registry_alloc, on a stream.
void *tenure_registry_alloc_on(const struct tenure_registry *registry,
                               size_t bytes,
                               size_t align,
                               uint32_t flags,
                               const struct tenure_stream *stream);

// Like tenure_pool_mark_used_by, for any buffer, an adopted one too.
enum tenure_status tenure_buffer_mark_used_by(const struct tenure_buffer *buffer,
                                              const struct tenure_stream *stream);

// The version of the library that is loaded, in the form of TENURE_VERSION.
const char *tenure_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TENURE_H */
