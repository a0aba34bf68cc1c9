"""Long-running NumPy services: caches, threads, forked workers and uneven load."""

import json
import multiprocessing
import threading
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.random import default_rng

from . import Array, Results


def thumbnail_cache() -> Results:
    """Small results, evicted by age, are made among large temporaries."""
    random = default_rng(1)
    cache: OrderedDict[int, Array] = OrderedDict()
    for request in range(1, 901):
        key = int(random.zipf(1.1)) % 5000
        if key not in cache:
            photo = np.full((300 + key * 7 % 700, 400 + key * 13 % 900, 3), key % 251, np.uint8)
            linear = (photo.astype(np.float32) / 255) ** 2
            cache[key] = (np.sqrt(linear[::3, ::3]) * 255).astype(np.uint8)
        cache.move_to_end(key)
        if len(cache) > 300:
            cache.popitem(last=False)
        if request % 180 == 0:
            yield sum(int(thumbnail[0, 0, 0]) for thumbnail in cache.values())


def call_recorder() -> Results:
    """Each call gets a zeroed buffer for the longest recording, and most calls are short."""
    random = default_rng(2)
    calls: dict[int, Array] = {}
    for call in range(1, 2001):
        recording = np.zeros(17_000_000, np.int16)
        length = min(int(random.exponential(60_000)), len(recording))
        recording[:length] = random.integers(-999, 999, length, np.int16)
        calls[int(random.integers(32))] = recording
        if call % 500 == 0:
            yield sum(int(recording[:100].sum()) for recording in calls.values())


def padded_batches() -> Results:
    """A warm-up fills whole batches. Real requests fill a corner of zeroed ones of the same size."""
    random, shape = default_rng(3), (6, 1024, 128)
    print(sum(float(batch.mean()) for batch in [np.ones(shape, np.float32) for _ in range(64)]))
    for round_ in range(1, 121):
        queue = [np.zeros(shape, np.float32) for _ in range(64)]
        for batch in queue:
            for row in batch[: random.integers(1, 4)]:
                row[: random.integers(8, 64)] = random.random(128, np.float32)
        if round_ % 30 == 0:
            yield sum(float(batch[0, :8].sum()) for batch in queue)
        del queue


def thread_per_request() -> Results:
    """Hundreds of short-lived threads each leave one small result behind."""
    answers: dict[int, Array] = {}

    def handle(request: int) -> None:
        samples = default_rng(request).random(20_000 + request * 7919 % 200_000)
        answers[request] = np.cumsum(samples - samples.mean())[::100].copy()

    for wave in range(48):
        threads = [threading.Thread(target=handle, args=(24 * wave + n,)) for n in range(24)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if wave % 12 == 11:
            yield sum(float(answers[request][1]) for request in sorted(answers))


def search_threads() -> Results:
    """Each of many threads scores a few documents in a fresh, zeroed table of all of them."""
    workers = 32
    together, local = threading.Barrier(workers), threading.local()

    def search(seed: int) -> float:
        random, best = default_rng(seed), 0.0
        together.wait()
        for _ in range(5):
            local.scores = np.zeros(8_500_000, np.float32)
            for start in random.integers(8_400_000, size=2):
                postings = start + random.integers(6000, size=2000)
                local.scores[postings] += random.random(2000, np.float32)
                best = max(best, float(local.scores[postings].max()))
        return best

    with ThreadPoolExecutor(workers) as pool:
        for round_ in range(4):
            yield sum(pool.map(search, range(round_ * workers, (round_ + 1) * workers)))


def idle_thread_pool() -> Results:
    """Many threads take turns at work with temporaries of many sizes, and then wait."""
    workers = 64
    together, turn = threading.Barrier(workers), threading.Lock()

    def handle(seed: int) -> float:
        random = default_rng(seed)
        together.wait()
        with turn:
            features = [random.random(int(2 ** random.uniform(6, 15))) for _ in range(120)]
            return sum(float(np.square(feature - 0.5).sum()) for feature in features)

    with ThreadPoolExecutor(workers) as pool:
        for round_ in range(4):
            yield sum(pool.map(handle, range(round_ * workers, (round_ + 1) * workers)))


def preforked_workers() -> Results:
    """Workers inherit a table, and whatever the parent's allocator kept from building it."""
    context, workers = multiprocessing.get_context("fork"), 4
    table = default_rng(4).random((200_000, 128), np.float32)
    table = (table - table.mean(0)) / table.std(0)
    together, totals = context.Barrier(workers + 1), context.Array("d", workers)

    def serve(worker: int) -> None:
        random = default_rng(worker)
        for _ in range(200):
            rows = table[random.integers(len(table), size=random.integers(200, 6000))]
            totals[worker] += float(np.maximum(rows * rows[0], 0).sum())
        together.wait(60)
        together.wait(60)

    processes = [context.Process(target=serve, args=(worker,)) for worker in range(workers)]
    for process in processes:
        process.start()
    together.wait(60)
    yield totals[:]
    together.wait(60)
    for process in processes:
        process.join()


def burst_then_silence() -> Results:
    """A backlog is worked off, and no request follows."""
    random = default_rng(5)
    backlog = [random.random(random.integers(100_000, 900_000)) for _ in range(160)]
    summaries = [np.sort(upload)[::500].copy() for upload in backlog]
    del backlog
    time.sleep(2)
    yield sum(float(summary.sum()) for summary in summaries)


def burst_then_trickle() -> Results:
    """Light requests go on after each heavy report."""
    random = default_rng(6)
    for _ in range(2):
        total = float(np.abs(np.diff(random.random((3000, 6000)), axis=0)).mean())
        for _ in range(100):
            total += float(np.median(random.random(30_000)))
            time.sleep(0.01)
        yield total


def json_responses() -> Results:
    """Each request's arrays become Python floats, and then text."""
    random = default_rng(7)
    for _ in range(2):
        series = random.random((400_000, 32)).cumsum(0).mean(1)
        rows = [{"time": time, "value": value} for time, value in enumerate(series.round(2).tolist())]
        body = json.dumps(rows).encode()
        yield len(body)
        del rows, body


def growing_vector_index() -> Results:
    """Every insertion copies the index into one a little larger."""
    random = default_rng(8)
    index = np.empty((0, 256), np.float32)
    for insertion in range(1, 101):
        index = np.concatenate([index, random.random((random.integers(200, 1800), 256), np.float32)])
        nearest = int(np.argmax(index @ index[-1]))
        if insertion % 25 == 0:
            yield nearest
