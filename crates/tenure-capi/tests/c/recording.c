/* Records to the file that is its argument, or prints why not. */
#include <stdio.h>

#include "tenure.h"

int main(int argc, char **argv) {
    tenure_builder *builder = tenure_builder_new_simulated(4096);
    tenure_pool *pool = tenure_pool_new(builder);
    tenure_recording *recording = tenure_recording_start(pool, argv[argc - 1]);
    if (!recording || tenure_recording_finish(recording) != TENURE_OK) puts(tenure_last_error());
    tenure_builder_destroy(builder);
    tenure_pool_destroy(pool);
}
