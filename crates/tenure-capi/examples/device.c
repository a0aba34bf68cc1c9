/* Sends values through a CUDA device and back, with no wait until the end. */
#include <stdio.h>
#include <stdlib.h>

#include "tenure.h"

static void check(int holds) {
    if (!holds) {
        fprintf(stderr, "%s\n", tenure_last_error());
        exit(tenure_last_status() == TENURE_NO_DEVICE ? 2 : 1);
    }
}

int main(int count, char **arguments) {
    uint32_t number = count > 1 ? (uint32_t)atoi(arguments[1]) : 0;
    tenure_pool *device = tenure_pool_device(number), *pinned = NULL;
    check(device && (pinned = tenure_pool_pinned()));
    tenure_stream *upload = tenure_stream_new(number), *work = tenure_stream_wrap(number, NULL);
    check(upload && work);

    size_t bytes = 1024 * sizeof(float);
    float *input = tenure_pool_alloc_on(pinned, bytes, 0, TENURE_ZEROED, upload);
    float *values = tenure_pool_alloc_on(device, bytes, 0, 0, upload);
    check(input && values);
    input[0] = 1.5f;
    check(tenure_stream_copy(upload, values, input, bytes) == TENURE_OK);
    tenure_pool_free(pinned, input); /* It is not reused until the copy has run. */

    /* A second stream waits for the first, and is marked as a user of its block. */
    check(tenure_stream_wait_for(work, upload) == TENURE_OK);
    check(tenure_pool_mark_used_by(device, values, work) == TENURE_OK);
    float rest = 2.5f, *output = tenure_pool_alloc_on(pinned, bytes, 0, TENURE_ZEROED, work);
    check(output && tenure_stream_fill(work, values + 1, &rest, sizeof rest, 1023) == TENURE_OK);
    check(tenure_stream_copy(work, output, values, bytes) == TENURE_OK);
    tenure_pool_free(device, values);
    tenure_stream_destroy(upload);

    check(tenure_stream_synchronize(work) == TENURE_OK);
    printf("%.1f and %.1f came back from device %d\n", output[0], output[1023], tenure_pool_place(device));
    tenure_pool_free(pinned, output);
    tenure_stream_destroy(work);
    tenure_pool_destroy(pinned);
    tenure_pool_destroy(device);
}
