/* Two blocks grow in turn, so that neither can in place. Prints the peak RSS over what they hold. */
#include "support.h"

int main(void) {
    char *pair[2] = {NULL, NULL};
    size_t before = status("VmRSS"), size = 0;
    for (size_t next = 25 * MIB + 1234; next < 130 * MIB; size = next, next += next / 2)
        for (int which = 0; which < 2; which++) {
            pair[which] = kept(realloc(pair[which], next));
            for (size_t at = size; at < next; at++) pair[which][at] = (char)(at / 4093 + which);
        }
    for (size_t at = 0; at < size; at++) CHECK(pair[0][at] == (char)(at / 4093) && pair[1][at] == (char)(at / 4093 + 1));
    printf("%f\n", (double)(status("VmHWM") - before) / (2.0 * size));
    free(pair[0]), free(pair[1]);
}
