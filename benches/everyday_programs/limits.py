"""Jobs under `ulimit -v` or `ulimit -d`, set by the scheduler before they start or by themselves."""

import resource
import threading

import numpy as np
from numpy.random import default_rng

from . import MIB, Results

# Options of prlimit, by program.
SET_BEFORE_START = {
    "halving_the_batch": f"--as={900 * MIB}",
    "stages_under_a_data_limit": f"--data={640 * MIB}",
}


def halving_the_batch() -> Results:
    """It finds the largest batch that fits its address space by catching MemoryError."""
    rows = 1 << 16
    for _ in range(8):
        while True:
            try:
                batch = np.ones((rows, 8192), np.float32)
                activations = np.tanh(batch)
                break
            except MemoryError:
                batch, rows = np.empty((0, 0), np.float32), rows // 2
        yield rows, float(activations[0].sum())
        del batch, activations


def stages_under_a_data_limit() -> Results:
    """Each stage needs most of the limit, in pieces of another size or kind."""
    for piece_mib in 1, 48, 5, 160:
        arrays = [np.ones(piece_mib * MIB, np.uint8) for _ in range(480 // piece_mib)]
        yield sum(int(array[::4096].sum()) for array in arrays)
        del arrays
        buffers = [bytearray(40 * MIB) for _ in range(11)]
        yield sum(map(len, buffers))
        del buffers


def sandboxed_plugin() -> Results:
    """It loads its data, caps its address space, and goes on to start a thread and allocate."""
    table = default_rng(1).random((4000, 4000))
    print(float((table * table).sum()))
    resource.setrlimit(resource.RLIMIT_AS, (1024 * MIB, 1024 * MIB))
    for power in range(2, 6):
        plugin = threading.Thread(target=lambda power: print(float((table**power).sum())), args=(power,))
        plugin.start()
        plugin.join()
        report = bytearray(400 * MIB)
        yield len(report)
        del report


def data_limit_after_loading() -> Results:
    """Loading takes more than the limit that it then sets for the rest of the run."""
    random = default_rng(2)
    raw = [random.random(2_000_000) for _ in range(40)]
    features = np.stack([column[::10] for column in raw])
    del raw
    resource.setrlimit(resource.RLIMIT_DATA, (450 * MIB, 450 * MIB))
    for columns in range(10, 41, 10):
        payload = np.sort(features[:columns] ** 2).tobytes() * 2
        yield len(payload)
        del payload
