"""Small programs that know nothing of tenure. With a name, runs one and prints its figures as JSON."""

import importlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

LENGTHS = [96, 24, 160, 57, 128, 33, 190, 80]
COLD_STEPS = 2


def convolutions(torch: Any) -> Iterator[float]:
    """Inference on images of one size."""
    torch.manual_seed(0)
    stages = []
    for width in 16, 32, 64, 128:
        stages += [
            torch.nn.LazyConv2d(width, 3, padding=1),
            torch.nn.GroupNorm(4, width),
            torch.nn.SiLU(),
            torch.nn.MaxPool2d(2),
        ]
    model = torch.nn.Sequential(*stages).eval()
    with torch.no_grad():
        for _ in LENGTHS:
            yield float(model(torch.randn(12, 3, 224, 224)).sum())


def language_model(torch: Any) -> Iterator[float]:
    """Training on sequences whose length changes."""
    torch.manual_seed(0)
    words, width = 30_000, 128
    layers = [torch.nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True) for _ in range(3)]
    model = torch.nn.Sequential(torch.nn.Embedding(words, width), *layers, torch.nn.Linear(width, words))
    for length in LENGTHS:
        tokens = torch.randint(words, (3, length))
        loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        for weights in model.parameters():
            weights.data -= 0.01 * weights.grad
        model.zero_grad()
        yield float(loss.detach())


def spectrograms(numpy: Any) -> Iterator[float]:
    """Features of recordings whose length changes."""
    random = numpy.random.default_rng(0)
    for seconds in LENGTHS * 2:
        sound = random.standard_normal(seconds * 16_000, "f")
        frames = numpy.lib.stride_tricks.sliding_window_view(sound, 512)[::160] * numpy.hanning(512)
        power = numpy.log(numpy.abs(numpy.fft.rfft(frames)) ** 2 + 1e-6)
        yield float(((power - power.mean(0)) / power.std(0)).max())


WORKLOADS: dict[str, tuple[str, Callable[[Any], Iterator[float]]]] = {
    "convolutions": ("torch", convolutions),
    "language_model": ("torch", language_model),
    "spectrograms": ("numpy", spectrograms),
}


def status_kib(key: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0])


def run(name: str) -> dict[str, object]:
    framework, workload = WORKLOADS[name]
    steps = workload(importlib.import_module(framework))
    imports_kib = status_kib("VmRSS")
    results = [next(steps) for _ in range(COLD_STEPS)]
    start = time.perf_counter()
    results += steps
    seconds = time.perf_counter() - start
    return {
        "seconds": seconds,
        "imports_kib": imports_kib,
        "peak_kib": status_kib("VmHWM"),
        "results": results,
    }


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[1])) if sys.argv[1:] else " ".join(WORKLOADS))
