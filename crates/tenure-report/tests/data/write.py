"""Made the files beside it. Keep the profiles as they are: they stand for those that users have stored."""

import pickle
import subprocess
import sys
from pathlib import Path

JOB = """
import os, numpy, tenure
kept = []
for step in range(12):
    batch = numpy.empty(50_000, "u1")
    kept.append(numpy.empty(100_000, "u1"))
    del batch
    tenure.step()
"""

for name, end in ("finished", ""), ("killed", "os.kill(os.getpid(), 9)"):
    path = Path(f"{name}.profile")
    subprocess.run([sys.executable, "-m", "tenure", "--profile", path, "-c", JOB + end])
    if end:
        path.write_bytes(path.read_bytes().rstrip(b"\0") + bytes(16))

frames = [{"filename": "train.py", "line": 3, "name": "main"}]
events = [
    {"action": action, "addr": size << 32, "size": size * 1000, "stream": 0, "time_us": 9, "frames": frames}
    for action in ("segment_alloc", "alloc", "free_completed")
    for size in range(1, 10)
]
snapshot = {
    "segments": [{"total_size": 45_000, "blocks": [{"state": "inactive"}]}],
    "device_traces": [events],
}
Path("snapshot.pickle").write_bytes(pickle.dumps(snapshot))
