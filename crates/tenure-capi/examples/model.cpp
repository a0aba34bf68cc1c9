// Plans a model file, finds a tensor in its arena, and keeps a vector in the same pool.
// usage: model FILE TENSOR [SYMBOL SIZE]...
#include <iostream>
#include <string>
#include <vector>

#include "tenure.hpp"

int main(int argc, char **argv) try {
    if (argc < 3) return 2;
    auto model = tenure::own(tenure_model_open(argv[1]));
    for (int i = 3; i + 1 < argc; i += 2) {
        tenure::check(tenure_model_set_dim(model.get(), argv[i], std::stoull(argv[i + 1])));
    }
    auto layout = tenure::own(tenure_model_plan(model.get(), nullptr, TENURE_NO_IN_PLACE));
    size_t tensor;
    uint64_t bytes, arena_bytes;
    tenure::check(tenure_layout_find(layout.get(), argv[2], &tensor, &bytes));
    tenure::check(tenure_layout_totals(layout.get(), TENURE_ACTIVATION, nullptr, &arena_bytes, nullptr));
    std::cout << argv[2] << " has " << bytes << " of the arena's " << arena_bytes << " bytes\n";

    tenure::memory_resource memory;
    const tenure_layout *layouts[] = {layout.get()};
    auto arenas = tenure::own(tenure_arenas_new(layouts, 1));
    tenure::check(tenure_arenas_populate(arenas.get(), memory.pool(), 1));
    auto arena = tenure::own(tenure_arenas_acquire(arenas.get(), -1));
    auto *start = static_cast<char *>(tenure_arena_tensor(arena.get(), layout.get(), tensor, bytes));

    std::pmr::vector<char> copy(start, start + bytes, &memory);
    tenure_stats stats;
    tenure::check(tenure_pool_stats(memory.pool(), &stats, sizeof stats));
    std::cout << stats.live_bytes << " bytes are live\n";
} catch (const std::exception &error) {
    std::cerr << error.what() << "\n";
    return 1;
}
