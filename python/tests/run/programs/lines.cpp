// Memory of each kind, from known lines.
#include <sys/mman.h>

#include <cstring>
#include <string>
#include <thread>
#include <vector>

constexpr size_t MIB = 1 << 20;
std::vector<std::string> names;
void *volatile sink;

[[gnu::noinline]] void serve_request() {
    std::vector<char> scratch(MIB, 1);
    sink = scratch.data();
    for (int count = 0; count < 100; count++) names.emplace_back(2000, 'x');  // leak
}

int main() {
    std::vector<float> weights(30 * MIB, 1);  // weights
    sink = weights.data();
    sink = operator new(500 * MIB);  // untouched
    void *pages = mmap(nullptr, 200 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);  // pages
    std::memset(sink = pages, 1, 80 * MIB);
    names.reserve(30'000);
    std::thread([] { for (int request = 0; request < 300; request++) serve_request(); }).join();
}
