"""Runs an ONNX model three times, and prints how far that raised resident memory.

The task `keep` stores the outputs, `compare` holds them against the stored ones, and `probe` only fails
where nothing can be measured. The inputs are described in `inputs.json`, beside this file.
"""

import hashlib
import json
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import numpy.random
import onnxruntime

FOLDER = Path(__file__).parent
KEPT = FOLDER / "outputs.npz"
# How much of the runtime's code a session brings in when the file cache is cold. A warm one may have mapped
# megabytes of it at the import, and the user's process cannot count on that.
CODE_BYTES = 10 << 20
# By ONNX's numbers.
TYPES = {
    1: "f4",
    2: "u1",
    3: "i1",
    4: "u2",
    5: "i2",
    6: "i4",
    7: "i8",
    9: "?",
    10: "f2",
    11: "f8",
    12: "u4",
    13: "u8",
}


def memory(key: str) -> int:
    return int(re.findall(key + r":\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def resident_code() -> int:
    total, is_code = 0, False
    with open("/proc/self/smaps", "rb") as lines:
        for line in lines:
            key, value = line.split()[:2]
            if not key.endswith(b":"):
                is_code = b"/onnxruntime/capi/" in line
            elif is_code and key == b"Rss:":
                total += int(value) << 10
    return total


def restart_peak() -> int:
    Path("/proc/self/clear_refs").write_text("5")
    return memory("VmRSS")


def make_input(given: Any) -> Any:
    """In small parts, since freeing a large array would change how `malloc` serves the runtime."""
    array, random = np.empty(given["shape"], TYPES[given["element"]]), np.random.default_rng(0)
    flat = array.reshape(-1)
    # Wide integers are most often indices or masks, for which 0 and 1 are legal.
    end = 128 if array.dtype.char in "bB" else 2
    for start in range(0, flat.size, 4096):
        part = flat[start : start + 4096]
        part[:] = (
            random.random(part.size) if array.dtype.kind == "f" else random.integers(end, size=part.size)
        )
    if given["values"] is not None:
        flat[:] = given["values"]
    return array


def agree(expected: Any, found: Any) -> bool:
    """Floats may differ by their rounding, which may tip a few labels."""
    if expected.shape != found.shape:
        return False
    if expected.dtype.kind != "f":
        return bool(np.count_nonzero(expected != found) <= expected.size // 1000)
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    tolerance = max(1e-3, 8 * float(np.finfo(expected.dtype).eps)) * largest
    return bool(np.allclose(found, expected, rtol=0, atol=tolerance, equal_nan=True))


def main(task: str, model: str) -> None:
    inputs = [] if task == "probe" else json.loads((FOLDER / "inputs.json").read_text())
    feeds = {given["name"]: make_input(given) for given in inputs}
    code, start = resident_code(), restart_peak()
    if task == "probe":
        return
    # If the model does not fit on this machine, the kernel is to kill this process and no other.
    Path("/proc/self/oom_score_adj").write_text("1000")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    loading, loaded, mapped = memory("VmHWM"), restart_peak(), memory("RssFile") + memory("RssShmem")
    seconds, digests = [], set()
    for _ in range(3):
        arrays: list[Any] = []
        began = time.process_time()
        arrays = [it for it in session.run(None, feeds) if isinstance(it, np.ndarray) and it.dtype != object]
        seconds.append(time.process_time() - began)
        digests.add(tuple(hashlib.sha1(it, usedforsecurity=False).digest() for it in arrays))
    # The runtime's code, and weights that it maps, become resident as they are used.
    loaded += memory("RssFile") + memory("RssShmem") - mapped
    peak, spared = memory("VmHWM"), max(CODE_BYTES - (resident_code() - code), 0)
    figures: dict[str, Any] = {
        "model_bytes": max(loaded - start, 0) + spared,
        "loading_bytes": max(loading - loaded, 0),
        "arena_bytes": max(peak - loaded, 0),
        "seconds": max(min(seconds), 1e-6),
    }
    # A model that draws random numbers has no outputs to compare.
    if task == "keep" and len(digests) == 1:
        np.savez(KEPT, *arrays)
    elif task == "compare" and KEPT.exists():
        expected = list(np.load(KEPT).values())
        figures["agrees"] = len(expected) == len(arrays) and all(map(agree, expected, arrays))
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
