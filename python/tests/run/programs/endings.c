/* Holds some memory, and ends in the way that its argument names. */
#include "support.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static void *outlive(void *_) {
    usleep(50000);
    return _;
}

int main(int count, char **words) {
    const char *way = words[count - 1];
    char *table = kept(malloc(40 * MIB)); /* table */
    pthread_t thread;
    memset(table, 1, 40 * MIB);
    free(kept(memset(kept(malloc(4 * MIB)), 1, 4 * MIB)));
    if (!strcmp(way, "_exit")) _exit(4);
    if (!strcmp(way, "exec")) execlp("sh", "sh", "-c", "exit 5", NULL);
    if (!strcmp(way, "pthread_exit")) pthread_create(&thread, NULL, outlive, NULL), pthread_exit(NULL);
    if (atoi(way)) raise(atoi(way));
    return 3;
}
