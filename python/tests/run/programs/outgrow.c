/* Takes blocks of its argument's size until one is refused. Prints the peak RSS. */
#include "support.h"

int main(int count, char **words) {
    size_t size = strtoul(words[count - 1], NULL, 10), before = 0;
    void *last = NULL, *block;
    for (; before < 1000 * MIB && (block = kept(malloc(size))); before += size, last = block) *(void **)memset(block, 1, size) = last;
    for (; last; last = block) block = *(void **)last, free(last);
    printf("%zu\n", status("VmHWM"));
}
