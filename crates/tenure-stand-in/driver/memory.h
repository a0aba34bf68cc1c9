// Device, pinned and virtual memory. Nothing here waits for a stream.
#pragma once

static char *map_anonymous(size_t size, int protection) {
    void *start = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(start != MAP_FAILED, "the host has no addresses left");
    return static_cast<char *>(start);
}

inline Physical::Physical(int device, size_t size)
    : device(device), size(size), bytes(map_anonymous(size, PROT_READ | PROT_WRITE)) {
    state.used[device] += size;
    // New memory is not zero. Soiling only small devices keeps large ones cheap.
    if (state.capacity <= 1 << 30) memset(bytes, 0xA5, size);
    if (device < 0) madvise(bytes, size, MADV_DONTFORK);
}

inline Physical::~Physical() {
    state.used[device] -= size;
    munmap(bytes, size);
}

static bool has_room(int device, size_t size) {
    return size <= state.capacity - state.used[device];
}

// Addresses that are never handed out twice, and fault on the host.
static CUdeviceptr new_addresses(size_t size, size_t align) {
    static CUdeviceptr next, end;
    if (size + align > end - next) {
        size_t bytes = std::max<size_t>(size + align, 64L << 30);
        end = (next = reinterpret_cast<CUdeviceptr>(map_anonymous(bytes, PROT_NONE))) + bytes;
    }
    CUdeviceptr start = (next + align - 1) / align * align;
    next = start + size;
    return start;
}

template <typename Map, typename Size> static auto containing(Map &map, CUdeviceptr address, Size size_of) {
    auto found = map.upper_bound(address);
    if (found == map.begin()) return map.end();
    return address - std::prev(found)->first < size_of(std::prev(found)->second) ? std::prev(found) : map.end();
}

static auto mapping_at(CUdeviceptr address) {
    return containing(state.mappings, address, [](Mapping &mapping) { return mapping.memory->size; });
}

// Calls `each` for the mappings that exactly cover a range.
template <typename Each> static void for_whole_mappings(CUdeviceptr start, size_t size, Each each) {
    require(size > 0, "an empty range");
    for (CUdeviceptr end = start + size; start < end;) {
        auto found = state.mappings.find(start);
        require(found != state.mappings.end() && found->second.kind == Kind::Mapped, "a range is not mapped");
        start += found->second.memory->size;
        require(start <= end, "a part of a mapping");
        each(found);
    }
}

static CUresult allocate(CUdeviceptr *address, size_t size, Kind kind) {
    int device = current()->device, place = kind == Kind::Pinned ? -1 : device;
    require(size > 0, "an allocation of no bytes");
    if (!has_room(place, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    auto memory = std::make_shared<Physical>(place, size);
    *address = place < 0 ? reinterpret_cast<CUdeviceptr>(memory->bytes) : new_addresses(size, size < PAGE ? 256 : PAGE);
    state.mappings[*address] = {kind, memory, {device}};
    return CUDA_SUCCESS;
}

static size_t release(CUdeviceptr address, Kind kind) {
    current();
    auto found = state.mappings.find(address);
    require(found != state.mappings.end() && found->second.kind == kind, "a free that matches no allocation");
    size_t size = found->second.memory->size;
    state.mappings.erase(found);
    return size;
}

static void check_properties(const CUmemAllocationProp *properties) {
    require(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, "an unknown type of allocation");
    require(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, "an unknown type of location");
    require(has_virtual_memory(properties->location.id), "virtual memory on a device that has none");
    require(has_rdma(properties->location.id) || !properties->allocFlags.gpuDirectRDMACapable,
            "RDMA on a device that has none");
}

extern "C" {

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    FALLIBLE_CALL;
    *free = (*total = state.capacity) - state.used[current()->device];
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    FALLIBLE_CALL;
    require_no_capture();
    return allocate(address, size, Kind::Allocated);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    CALL;
    require_no_capture();
    release(address, Kind::Allocated);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    CALL;
    require(attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE, "an unknown attribute");
    auto found = mapping_at(address);
    if (found == state.mappings.end()) return CUDA_ERROR_INVALID_VALUE;
    *static_cast<unsigned *>(value) = found->second.kind == Kind::Pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    FALLIBLE_CALL;
    require_no_capture();
    require(flags == CU_MEMHOSTALLOC_PORTABLE, "pinned memory that is not portable, or is write-combined");
    CUdeviceptr start = 0;
    CUresult result = allocate(&start, size, Kind::Pinned);
    *address = reinterpret_cast<void *>(start);
    return result;
}

CUresult cuMemFreeHost(void *address) {
    CALL;
    require_no_capture();
    release(reinterpret_cast<CUdeviceptr>(address), Kind::Pinned);
    return CUDA_SUCCESS;
}

// The driver's own pool is modelled only far enough for `tenure replay` to call it: it wastes nothing.
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    FALLIBLE_CALL;
    queue_of(stream);
    if (CUresult failure = allocate(address, size, Kind::Async)) return failure;
    state.async_peak = std::max(state.async_peak, state.async_bytes += size);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    CALL;
    queue_of(stream);
    state.async_bytes -= release(address, Kind::Async);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice) {
    CALL;
    *pool = reinterpret_cast<CUmemoryPool>(&state);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *) {
    CALL;
    require(pool && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, "an unknown attribute");
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    CALL;
    require(pool && attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, "an unknown attribute");
    *static_cast<uint64_t *>(value) = state.async_peak;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags flags) {
    CALL;
    check_properties(properties);
    require(flags == CU_MEM_ALLOC_GRANULARITY_MINIMUM, "an unknown granularity");
    *granularity = PAGE;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *start, size_t size, size_t align, CUdeviceptr hint,
                             unsigned long long flags) {
    FALLIBLE_CALL;
    require(size > 0 && size % PAGE == 0 && !hint && !flags, "a reservation that is not whole pages");
    if (size > 1L << 40) return CUDA_ERROR_OUT_OF_MEMORY;
    state.reservations[*start = new_addresses(size, std::max(align, PAGE))] = size;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t size) {
    CALL;
    require(state.reservations.count(start) && state.reservations[start] == size, "not a whole reservation");
    require(state.mappings.lower_bound(start) == state.mappings.lower_bound(start + size), "it is still mapped");
    state.reservations.erase(start);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    FALLIBLE_CALL;
    require_no_capture();
    check_properties(properties);
    require(size > 0 && size % PAGE == 0 && !flags, "memory that is not whole pages");
    if (!has_room(properties->location.id, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    state.handles[*handle = ++state.last_id] = std::make_shared<Physical>(properties->location.id, size);
    state.handles[*handle]->has_rdma = properties->allocFlags.gpuDirectRDMACapable;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    CALL;
    require(state.handles.erase(handle), "an unknown handle is released");
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    FALLIBLE_CALL;
    require(state.handles.count(handle), "an unknown handle is mapped");
    require(!offset && !flags && start % PAGE == 0 && size == state.handles[handle]->size, "a part is mapped");
    auto reservation = containing(state.reservations, start, [](size_t size) { return size; });
    require(reservation != state.reservations.end() && start + size <= reservation->first + reservation->second,
            "a mapping outside a reservation");
    require(mapping_at(start) == state.mappings.end() &&
                state.mappings.lower_bound(start) == state.mappings.lower_bound(start + size),
            "a mapping over another");
    state.mappings[start] = {Kind::Mapped, state.handles[handle], {}};
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, size_t size) {
    CALL;
    require_no_capture();
    for_whole_mappings(start, size, [](auto mapping) { state.mappings.erase(mapping); });
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t size, const CUmemAccessDesc *access, size_t count) {
    FALLIBLE_CALL;
    auto is_peer = [](const CUmemAccessDesc &each) { return each.location.id != current()->device; };
    if (state.refuses_peers && std::any_of(access, access + count, is_peer)) return CUDA_ERROR_TOO_MANY_PEERS;
    for_whole_mappings(start, size, [&](auto mapping) {
        for (const CUmemAccessDesc *each = access; each < access + count; each++) {
            int device = each->location.id, owner = mapping->second.memory->device;
            require(each->location.type == CU_MEM_LOCATION_TYPE_DEVICE, "an unknown type of location");
            require(each->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, "an unknown kind of access");
            require(device == owner || device + owner == 1, "access for a device that is no peer");
            mapping->second.access.insert(device);
        }
    });
    return CUDA_SUCCESS;
}
}
