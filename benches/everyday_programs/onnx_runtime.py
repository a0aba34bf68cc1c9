"""ONNX Runtime services: varying shapes, shared sessions, and models that come and go."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.random import default_rng
from onnx_models import WORDS, encoder, image_filter, open_session

from . import Results


def embedding_service() -> Results:
    """Threads share one session, and send it texts of varying length."""
    session = open_session(encoder(layers=2, width=128, heads=4))

    def embed(seed: int) -> float:
        random = default_rng(seed)
        tokens = random.integers(WORDS, size=(4, random.integers(8, 320)))
        return float(session.run(None, {"x": tokens})[0].max())

    with ThreadPoolExecutor(6) as pool:
        for round_ in range(3):
            yield sum(pool.map(embed, range(36 * round_, 36 * (round_ + 1))))


def model_per_customer() -> Results:
    """Only the most recently used sessions stay open."""
    random = default_rng(1)

    @functools.lru_cache(3)
    def load(customer: int) -> Any:
        return open_session(encoder(layers=2, width=128 + 64 * (customer % 4), heads=4, seed=customer))

    for request in range(1, 17):
        tokens = random.integers(WORDS, size=(2, 96))
        vectors = load(int(random.integers(7))).run(None, {"x": tokens})[0]
        if request % 4 == 0:
            yield float(vectors.max())


def one_large_photo() -> Results:
    """One request is far larger than the others, and outputs are kept for a while."""
    random, session = default_rng(2), open_session(image_filter(width=16))
    for sides in [200, 320, 256] * 8, [1200], [240, 160, 300] * 8:
        photos = [random.random((1, 3, side, side), np.float32) for side in sides]
        outputs = [session.run(None, {"x": photo})[0] for photo in photos]
        yield sum(float(output.mean()) for output in outputs)
