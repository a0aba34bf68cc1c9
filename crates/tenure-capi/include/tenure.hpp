// tenure for C++17: owning handles, and a pool as a memory resource. tenure.h has the functions.
#ifndef TENURE_HPP
#define TENURE_HPP

#include <memory>
#include <memory_resource>
#include <new>
#include <stdexcept>

#include "tenure.h"

namespace tenure {

// The last failure on this thread.
class error : public std::runtime_error {
public:
    error() : std::runtime_error(tenure_last_error()), status_(tenure_last_status()) {}
    tenure_status status() const noexcept { return status_; }

private:
    tenure_status status_;
};

// The same, as what a memory resource throws.
class bad_alloc : public std::bad_alloc {
public:
    const char *what() const noexcept override { return reason_.what(); }

private:
    error reason_;
};

struct deleter {
    void operator()(tenure_arena *arena) const noexcept { tenure_arena_release(arena); }
    void operator()(tenure_arenas *arenas) const noexcept { tenure_arenas_destroy(arenas); }
    void operator()(tenure_buffer *buffer) const noexcept { tenure_buffer_destroy(buffer); }
    void operator()(tenure_builder *builder) const noexcept { tenure_builder_destroy(builder); }
    void operator()(tenure_layout *layout) const noexcept { tenure_layout_destroy(layout); }
    void operator()(tenure_lifetimes *lifetimes) const noexcept { tenure_lifetimes_destroy(lifetimes); }
    void operator()(tenure_model *model) const noexcept { tenure_model_destroy(model); }
    void operator()(tenure_planner *planner) const noexcept { tenure_planner_destroy(planner); }
    void operator()(tenure_pool *pool) const noexcept { tenure_pool_destroy(pool); }
    // To see an error in writing, release the handle and finish it yourself.
    void operator()(tenure_recording *recording) const noexcept { tenure_recording_finish(recording); }
    void operator()(tenure_registry *registry) const noexcept { tenure_registry_destroy(registry); }
    void operator()(tenure_stream *stream) const noexcept { tenure_stream_destroy(stream); }
};

template <class T>
using handle = std::unique_ptr<T, deleter>;

// Takes the handle that a function returned, or throws its failure.
template <class T>
handle<T> own(T *result) {
    if (!result) throw error();
    return handle<T>(result);
}

// Throws a function's failure.
inline void check(tenure_status status) {
    if (status != TENURE_OK) throw error();
}

// A pool under std::pmr containers. Any thread may use it. The host must be able to reach its memory.
class memory_resource : public std::pmr::memory_resource {
public:
    explicit memory_resource(handle<tenure_pool> pool = own(tenure_pool_default())) : pool_(std::move(pool)) {}
    // Containers hold its address.
    memory_resource(memory_resource &&) = delete;

    tenure_pool *pool() const noexcept { return pool_.get(); }

private:
    void *do_allocate(std::size_t bytes, std::size_t align) override {
        void *block = tenure_pool_alloc(pool(), bytes, align, 0);
        if (!block) throw bad_alloc();
        return block;
    }

    void do_deallocate(void *block, std::size_t, std::size_t) override { tenure_pool_free(pool(), block); }

    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override { return this == &other; }

    handle<tenure_pool> pool_;
};

}  // namespace tenure

#endif  // TENURE_HPP
