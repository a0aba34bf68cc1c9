/* Stands for an allocator that a user preloads. It says what reached it. */
#include "support.h"

void *__libc_malloc(size_t);
static size_t small, large;

void *malloc(size_t size) {
    small += size == 777, large += size == 7 * MIB;
    return __libc_malloc(size);
}

__attribute__((destructor)) static void tell(void) {
    if (small) printf("%zu small, %zu large\n", small, large);
}
