"""Interactive NumPy work: variables are rebound, data is thrown away, and loops are written plainly."""

import numpy as np
from numpy.random import default_rng

from . import Array, Results


def keep_a_tenth() -> Results:
    """Most of a dataset is deleted, and the survivors lie scattered through it."""
    random = default_rng(1)
    scans = [random.random(random.integers(40_000, 200_000), np.float32) for _ in range(1600)]
    scans = [scan for scan in scans if scan[0] < 0.1]
    yield len(scans)
    for _ in range(3):
        yield sum(float(np.median(scan)) for scan in scans)


def rerun_cells() -> Results:
    """A cell is run again with other sizes, and the history keeps a piece of each output."""
    random = default_rng(2)
    history = []
    for rows in 300_000, 900_000, 120_000, 700_000, 50_000, 1_000_000, 400_000, 80_000:
        table = random.random((rows, 16))
        scaled = (table - table.mean(0)) / table.std(0)
        selected = scaled[scaled[:, 0] > 0]
        history.append(selected[:2000].copy())
        yield float((selected.T @ selected).trace())


def banded_matrices() -> Results:
    """Dense matrices are dropped, and zeroed ones of the same size get only their first rows."""
    random, side = default_rng(3), 2100
    dense = [random.random((side, side)) for _ in range(12)]
    print(sum(float(matrix.trace()) for matrix in dense))
    del dense
    for round_ in range(1, 41):
        banded = [np.zeros((side, side)) for _ in range(12)]
        for matrix in banded:
            matrix[:20] = random.random((20, side))
        if round_ % 10 == 0:
            yield sum(float(matrix[:20].sum()) for matrix in banded)
        del banded


def sparse_counts() -> Results:
    """Large zeroed tables are read everywhere and written in a few places."""
    random = default_rng(4)
    tables = [np.zeros((900, 1000), np.int32) for _ in range(240)]
    for _ in range(4):
        for table in tables:
            np.add.at(table, (random.geometric(0.2, 10_000), random.integers(1000, size=10_000)), 1)
        yield sum(int(table.max()) for table in tables)


def early_stopping() -> Results:
    """Each trial reserves a log for every iteration that it might run, and converges long before."""
    random = default_rng(5)
    logs = []
    for trial in range(1, 301):
        log, point = np.empty((10_000, 48)), random.random(48)
        for iteration in range(int(random.integers(200, 900))):
            point = point - 0.01 * np.tanh(point)
            log[iteration] = point
        logs.append(log[:iteration])
        if trial % 100 == 0:
            yield sum(float(log[-1].sum()) for log in logs)


def arrays_then_records() -> Results:
    """Work alternates between large arrays and a million Python objects."""
    random = default_rng(6)
    for _ in range(2):
        columns = [random.random(3_000_000) for _ in range(10)]
        scores = np.stack(columns).max(0)[:1_000_000].copy()
        del columns
        records = {f"user-{user}": (user, score) for user, score in enumerate(scores.tolist())}
        yield records["user-999"]
        del records


def append_in_a_loop() -> Results:
    """Three arrays grow side by side, by a copy at each step."""
    random = default_rng(7)
    series: list[Array] = [np.empty(0)] * 3
    for step in range(1, 901):
        series = [np.append(values, random.random(500)) for values in series]
        if step % 300 == 0:
            yield [float(values.mean()) for values in series]


def k_means() -> Results:
    """A dense loop with large temporaries."""
    points = default_rng(8).random((60_000, 24))
    centres = points[:10]
    for iteration in range(1, 13):
        squares = (points[:, None] - centres) ** 2
        nearest = squares.sum(2).argmin(1)
        centres = np.stack([points[nearest == cluster].mean(0) for cluster in range(10)])
        if iteration % 4 == 0:
            yield float(centres.sum())
        del squares


def heat_equation() -> Results:
    """A dense loop with temporaries of a few MiB."""
    field = default_rng(9).random((600, 600))
    for step in range(1, 601):
        neighbours = sum(np.roll(field, shift, axis) for shift in (1, -1) for axis in (0, 1))
        field = field + 0.2 * (neighbours - 4 * field)
        if step % 200 == 0:
            yield float(field.std())


def caches_after_a_warm_up() -> Results:
    """A dense loop ends, and caches for the longest input follow, of which little is ever filled."""
    for _ in range(5):
        total = sum(float(layer.sum()) for layer in [np.ones(500_000, np.float32) for _ in range(100)])
    caches = [np.zeros(500_000, np.float32) for _ in range(100)]
    for cache in caches:
        cache[:1000] = total
    yield sum(float(cache[0]) for cache in caches)
