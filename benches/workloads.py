"""Small programs that know nothing of tenure. With a name, runs one and prints its figures as JSON.

With --stop after the name, it stops itself after each step, so that programs.py can measure it.
"""

import importlib
import json
import signal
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


def residual_network(torch: Any) -> Iterator[float]:
    """Training on images of one size."""
    torch.manual_seed(0)
    nn, widths = torch.nn, (16, 32, 64)

    def unit(width: int, stride: int = 1) -> Any:
        return nn.Sequential(nn.LazyConv2d(width, 3, stride, 1), nn.BatchNorm2d(width), nn.ReLU())

    entries = nn.ModuleList(unit(width, stride=2) for width in widths)
    branches = nn.ModuleList(nn.Sequential(unit(width), unit(width)) for width in widths)
    for _ in LENGTHS:
        x = torch.randn(12, 3, 192, 192)
        for entry, branch in zip(entries, branches, strict=True):
            x = entry(x)
            x = x + branch(x)
        loss = nn.functional.cross_entropy(x.mean((2, 3)), torch.randint(widths[-1], (len(x),)))
        yield descend(nn.ModuleList([entries, branches]), loss)


def language_model(torch: Any) -> Iterator[float]:
    """Training on sequences whose length changes."""
    torch.manual_seed(0)
    words, width = 30_000, 128
    layers = [torch.nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True) for _ in range(3)]
    model = torch.nn.Sequential(torch.nn.Embedding(words, width), *layers, torch.nn.Linear(width, words))
    for length in LENGTHS:
        tokens = torch.randint(words, (3, length))
        loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        yield descend(model, loss)


def descend(model: Any, loss: Any) -> float:
    loss.backward()
    for weights in model.parameters():
        weights.data -= 0.01 * weights.grad
    model.zero_grad()
    return float(loss.detach())


def recurrent_cell(torch: Any) -> Iterator[float]:
    """Very many tiny tensors: a narrow recurrence that keeps every state."""
    torch.manual_seed(0)
    weights = torch.randn(24, 24) / 5
    for _ in LENGTHS:
        states = [torch.zeros(24)]
        for reading in torch.randn(16_000, 24):
            states.append(torch.tanh(weights @ states[-1] + reading))
        yield float(torch.stack(states).std())


def text_encoder(onnx_models: Any) -> Iterator[float]:
    """A transformer in ONNX Runtime, on sequences whose length changes."""
    import numpy

    random = numpy.random.default_rng(0)
    session = onnx_models.open_session(onnx_models.encoder(layers=4, width=256, heads=8))
    for length in LENGTHS:
        tokens = random.integers(onnx_models.WORDS, size=(8, 2 * length))
        yield float(session.run(None, {"x": tokens})[0].max())


def spectrograms(numpy: Any) -> Iterator[float]:
    """Features of recordings whose length changes."""
    random = numpy.random.default_rng(0)
    for seconds in LENGTHS * 2:
        sound = random.standard_normal(seconds * 16_000, "f")
        frames = numpy.lib.stride_tricks.sliding_window_view(sound, 512)[::160] * numpy.hanning(512)
        power = numpy.log(numpy.abs(numpy.fft.rfft(frames)) ** 2 + 1e-6)
        yield float(((power - power.mean(0)) / power.std(0)).max())


def parse_records(_: Any) -> Iterator[float]:
    """Nothing but small Python objects: records are written, parsed and grouped."""
    for _ in LENGTHS:
        lines = [json.dumps({"user": f"u{n % 999}", "tags": [str(n), "new"], "n": n}) for n in range(80_000)]
        users: dict[str, list[tuple[int, str]]] = {}
        for record in map(json.loads, lines):
            users.setdefault(record["user"], []).append((record["n"], "-".join(record["tags"])))
        yield float(sum(map(len, users.values())))


WORKLOADS: dict[str, tuple[str, Callable[[Any], Iterator[float]]]] = {
    "convolutions": ("torch", convolutions),
    "residual_network": ("torch", residual_network),
    "language_model": ("torch", language_model),
    "recurrent_cell": ("torch", recurrent_cell),
    "text_encoder": ("onnx_models", text_encoder),
    "spectrograms": ("numpy", spectrograms),
    "parse_records": ("json", parse_records),
}


def status_kib(key: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0])


def run(name: str, stop: bool) -> dict[str, object]:
    framework, workload = WORKLOADS[name]
    steps = workload(importlib.import_module(framework))
    imports_kib = status_kib("VmRSS")
    results, seconds = [], []
    start = time.perf_counter()
    for result in steps:
        seconds.append(time.perf_counter() - start)
        results.append(result)
        if stop:
            signal.raise_signal(signal.SIGSTOP)
        start = time.perf_counter()
    return {
        "seconds": sum(seconds[COLD_STEPS:]),
        "imports_kib": imports_kib,
        "peak_kib": status_kib("VmHWM"),
        "results": results,
    }


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[1], "--stop" in sys.argv)) if sys.argv[1:] else " ".join(WORKLOADS))
