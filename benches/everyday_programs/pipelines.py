"""NumPy batch jobs: many arrays, queues, growing columns, and stages that use other allocators."""

import io
import multiprocessing
import queue
import sqlite3
import threading
import zlib

import numpy as np
from numpy.random import default_rng

from . import Array, Results


def tokenised_corpus() -> Results:
    """Half a million small arrays are live. Most are replaced by longer ones."""
    random = default_rng(1)
    documents = [np.arange(length, dtype=np.int32) for length in random.integers(4, 200, 500_000)]
    yield len(documents)
    documents = [document for document in documents if len(document) % 4 == 0]
    documents += [np.tile(document, 3) for document in documents]
    yield sum(map(len, documents))


def shuffle_buffer() -> Results:
    """Thousands of mid-size clips leave in random order, and their typical length drifts."""
    random = default_rng(2)
    clips: list[Array] = [np.empty(0, np.float32)] * 4000
    for typical in 6000, 24_000, 3000, 16_000:
        for slot, scale in zip(
            random.integers(4000, size=30_000), random.lognormal(0, 0.6, 30_000), strict=True
        ):
            clips[slot] = np.full(int(typical * scale), scale, np.float32) * 0.5
        yield sum(map(len, clips))


def growing_columns() -> Results:
    """A reader of unknown length enlarges its columns in place, and trims them at the end."""
    random = default_rng(3)
    for _ in range(3):
        columns, rows = [np.empty(1000) for _ in range(8)], 0
        for count in random.integers(1000, 30_000, 250):
            for column in columns:
                if rows + count > len(column):
                    column.resize((rows + count) * 5 // 4, refcheck=False)
                column[rows : rows + count] = random.random(count)
            rows += count
        for column in columns:
            column.resize(rows, refcheck=False)
        yield sum(float(column.sum()) for column in columns)


def unknown_length_streams() -> Results:
    """NumPy grows each array by realloc, and cuts it to length."""
    random = default_rng(4)
    streams = []
    for _ in range(4):
        streams += [np.fromiter(range(length), np.int64) for length in random.integers(1000, 250_000, 60)]
        yield sum(int(stream[-1]) for stream in streams)


def producer_and_consumer() -> Results:
    """One thread allocates the frames and another frees them."""
    frames: queue.Queue[Array] = queue.Queue(16)

    def decode(first: int) -> None:
        for number in range(first, first + 200):
            frames.put(np.full((360 + number % 5 * 90, 960, 3), number % 256, np.uint8))
        # The queue is full at the checkpoint, whichever thread was ahead.
        for _ in range(frames.maxsize):
            frames.put(np.ones((720, 960, 3), np.uint8))

    for clip in range(3):
        decoder = threading.Thread(target=decode, args=(200 * clip,))
        decoder.start()
        brightness = sum(float((frames.get().astype(np.float32) * 0.5).max()) for _ in range(200))
        decoder.join()
        yield brightness
        while not frames.empty():
            frames.get()


def load_into_sqlite() -> Results:
    """A stage of arrays is followed by one whose memory comes from malloc."""
    random = default_rng(5)
    database = sqlite3.connect(":memory:")
    database.execute("create table vectors (value blob)")
    for _ in range(3):
        shards = [random.random((1000, 500)) for _ in range(60)]
        vectors = np.concatenate([shard.astype(np.float32) for shard in shards[::2]])
        del shards
        database.executemany("insert into vectors values (?)", ((row.tobytes(),) for row in vectors))
        del vectors
        yield database.execute("select sum(length(value)) from vectors").fetchone()


def serialise_shards() -> Results:
    """Arrays turn into bytes one by one, so the total hardly changes."""
    random = default_rng(6)
    for _ in range(2):
        shards = [random.random(random.integers(200_000, 1_200_000), np.float32) for _ in range(120)]
        files = []
        while shards:
            np.save(file := io.BytesIO(), shards.pop())
            files.append(file.getvalue())
        yield sum(map(zlib.crc32, files))
        del files


def tile_contrast(seed: int) -> float:
    tile = default_rng(seed).random((700 + seed % 7 * 100, 1000), np.float32)
    return float(np.hypot(*np.gradient(tile)).mean())


def process_pool() -> Results:
    """Forked workers go through dense tiles, and wait between batches."""
    with multiprocessing.get_context("fork").Pool(6) as pool:
        for batch in range(3):
            yield sum(pool.map(tile_contrast, range(30 * batch, 30 * (batch + 1)), chunksize=5))


def sort_and_group() -> Results:
    """A dense loop over partitions of varying size."""
    random = default_rng(7)
    for partition in range(1, 13):
        keys = random.integers(200_000, size=random.integers(500_000, 2_000_000))
        amounts = random.random(len(keys))
        groups, group_of_row = np.unique(keys, return_inverse=True)
        means = np.bincount(group_of_row, amounts) / np.bincount(group_of_row)
        deviations = amounts - means[group_of_row]
        if partition % 3 == 0:
            yield len(groups), float(deviations.std())
