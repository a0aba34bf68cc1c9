"""Training with varying lengths, and generation, measured on whichever allocator is in use."""

import gc
import hashlib
import random
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from gpu_check import model
from gpu_check.support import MIB, leave_free

# A step takes the size of the batch and a length, and returns a tensor.
Step = Callable[[int, int], Any]


class Size:
    def __init__(self, small: bool) -> None:
        self.width, self.depth, self.vocabulary = (256, 1, 4096) if small else (1024, 8, 32000)
        self.steps, self.new_tokens = (3, 3) if small else (12, 24)
        self.batch = 8
        # The largest batch is that which fits in this much of the card.
        self.room = 256 * MIB if small else 12 << 30

    def lengths(self) -> list[int]:
        lengths = random.Random(0)
        return [lengths.randrange(128, 1024) for _ in range(self.steps)]

    def decoder(self) -> Any:
        return model.decoder(self.width, self.depth, self.vocabulary)

    def tokens(self, batch: int, length: int) -> Any:
        return torch.randint(self.vocabulary, (batch, length), device="cuda")


def training(size: Size) -> Step:
    decoder = size.decoder()
    optimizer = torch.optim.AdamW(decoder.parameters(), 1e-4)

    def step(batch: int, length: int) -> Any:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, torch.cuda.is_bf16_supported(False)):
            loss = model.loss(decoder, size.tokens(batch, length))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def generation(size: Size) -> Step:
    decoder = size.decoder().half().requires_grad_(False)

    def step(batch: int, length: int) -> Any:
        cache: dict[int, Any] = {}
        tokens = [size.tokens(4 * batch, length)]
        for _ in range(size.new_tokens):
            tokens.append(decoder.head(model.hidden(decoder, tokens[-1], cache)[:, -1:]).argmax(2))
        return torch.cat(tokens[1:], 1)

    return step


def _one_pass(step: Step, size: Size, batch: int) -> tuple[float, list[Any]]:
    start = time.perf_counter()
    # cuDNN's attention would spend its time on a plan for each new length.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        results = [step(batch, length) for length in size.lengths()]
    torch.cuda.synchronize()
    return time.perf_counter() - start, [result.tolist() for result in results]


def measure(name: str, small: bool) -> dict[str, Any]:
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    size = Size(small)
    step = globals()[name](size)
    seconds, results = zip(*(_one_pass(step, size, size.batch) for _ in range(3)), strict=True)
    return {
        "result": hashlib.sha256(repr(results).encode()).hexdigest()[:16],
        "first_pass_seconds": seconds[0],
        "step_seconds": min(seconds[1:]) / size.steps,
        "peak_allocated_bytes": torch.cuda.max_memory_allocated(),
        "peak_reserved_bytes": torch.cuda.max_memory_reserved(),
    }


def largest_batch(name: str, small: bool) -> int:
    size = Size(small)

    def fits(batch: int) -> bool:
        gc.collect()
        torch.cuda.empty_cache()
        try:
            _one_pass(globals()[name](size), size, batch)
        except RuntimeError as error:
            # Kernels and libraries can run short outside the allocator too.
            if "out of memory" not in str(error) and "ALLOC_FAILED" not in str(error):
                raise
            return False
        return True

    gc.freeze()
    # Kernels and libraries take their own memory first.
    fits(1)
    gc.collect()
    torch.cuda.empty_cache()
    leave_free(size.room)
    fitting, failing = 0, size.batch
    while fits(failing):
        fitting, failing = failing, 2 * failing
    while failing - fitting > 1:
        middle = (fitting + failing) // 2
        fitting, failing = (middle, failing) if fits(middle) else (fitting, middle)
    return fitting
