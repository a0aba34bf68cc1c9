"""A profile charges all of a process's memory to lines, and not only its tensors."""

import json
import textwrap

import pytest

MIB = 1 << 20
MEMORY = """
def memory():
    fields = dict(line.split()[:2] for line in open("/proc/self/status") if line.startswith("Rss"))
    return int(fields["RssAnon:"]) + int(fields["RssShmem:"]) << 10
"""
KINDS = (
    MEMORY
    + """
import ctypes, mmap, time, numpy as np
libc, sizes = ctypes.CDLL(None), [memory()]
blob = b"x" * (70 << 20)  # large_blocks
sizes.append(memory())
rows = [(n, str(n)) for n in range(400_000)]  # objects
sizes.append(memory())
for _ in range(20_000): libc.strdup(b"x" * 3000)  # small_blocks
sizes.append(memory())
array = np.ones(5 << 20)  # tensors
sizes.append(memory())
shared = mmap.mmap(-1, 100 << 20)  # shared
shared.write(memoryview(blob)[: 30 << 20])
sizes.append(memory())
untouched = np.zeros(50 << 20), bytes(400 << 20)  # untouched
print(*sizes, memory())
"""
)


def assert_each_kind_has_its_line(report, source, printed):
    *sizes, last = map(int, printed.split())
    kinds = ["large_blocks", "objects", "small_blocks", "tensors", "shared"]
    expected = {kind: after - before for kind, before, after in zip(kinds, sizes, sizes[1:], strict=False)}
    marks = [line.partition("  # ")[2] for line in source.splitlines()]
    lines = {marks[line["line"] - 1]: line for line in report["resident"] if line["line"]}
    assert {kind: lines[kind]["bytes"] for kind in kinds} == pytest.approx(expected, rel=0.12)
    assert [lines[kind]["parts"][0]["content"] for kind in kinds] == kinds
    assert [lines[kind]["estimate"] for kind in kinds] == [False, True, True, False, False]
    assert lines.get("untouched", {"bytes": 0})["bytes"] < 8 * MIB
    assert sum(line["bytes"] for line in report["resident"]) == report["resident_bytes"]
    assert sum(share["bytes"] for share in report["contents"]) == report["resident_bytes"]
    assert report["resident_bytes"] == pytest.approx(last, rel=0.02)


def test_each_kind_of_memory_has_its_line_and_they_add_up(profiled, command):
    job = profiled(KINDS)
    assert_each_kind_has_its_line(job.report, KINDS, job.result.stdout)
    assert job.bytes_by_mark(job["peak"][:2]) == {"untouched": 400 * MIB, "tensors": 40 * MIB}
    text = command("report", "job.profile").stdout
    assert (
        text.index("Memory at its highest") < text.index("# large_blocks") < text.index("The peak of tensors")
    )


def test_a_running_process_sees_them_too_and_says_what_is_older(python, command, tmp_path):
    (tmp_path / "job.py").write_text(KINDS)
    source = """
        import tenure
        older = b"x" * (50 << 20)
        with tenure.profile("p"):
            import job
        assert "python -m tenure" in tenure.stats().frameworks["malloc"].reason
        """
    printed = python("-c", textwrap.dedent(source)).stdout
    report = json.loads(command("report", "p", "--json").stdout)
    report["resident"] = [
        line | {"line": line["line"] if "job" in str(line["file"]) else None} for line in report["resident"]
    ]
    assert_each_kind_has_its_line(report, KINDS, printed)
    assert 50 * MIB < next(it["bytes"] for it in report["contents"] if it["content"] == "earlier") < 70 * MIB


@pytest.mark.parametrize(
    "source",
    [
        """
        import polars as pl
        frame = pl.select(a=pl.int_range(4_000_000)); before = memory()
        wide = frame.select([(pl.col("a") * n).alias(str(n)) for n in range(2, 10)])  # holds
        """,
        """
        import threading, numpy as np, pyarrow as pa, pyarrow.compute as pc
        ids, columns = pa.array(np.arange(4_000_000)), []; before = memory()
        def work():
            columns.extend(pc.multiply(ids, n) for n in range(8))  # holds
        thread = threading.Thread(target=work)
        thread.start(), thread.join()
        """,
    ],
    ids=["polars", "arrow on a thread"],
)
def test_a_librarys_own_allocator_counts_for_the_line_that_waits(profiled, source):
    job = profiled(MEMORY + textwrap.dedent(source) + "print(memory() - before)")
    assert job.marks(job["resident"])[0] == "holds"
    # A busy machine delays the samples, which then find pages of the lines around it.
    assert job["resident"][0]["bytes"] == pytest.approx(int(job.result.stdout), rel=0.35)


def test_a_peak_between_two_samples_is_seen(profiled):
    job = profiled("size = len(b'x' * (9 << 20) + b'y')  # brief", env={"TENURE_DECAY": "off"})
    assert job.bytes_by_mark(job["resident"])["brief"] == pytest.approx(18 * MIB, rel=0.02)


def test_changed_pages_of_a_file_count_and_clean_ones_do_not(profiled):
    job = profiled("""
        import numpy as np
        np.ones(80 << 20, "u1")[:0].tofile("data"), open("data", "wb").truncate(200 << 20)
        table = np.memmap("data", "u1", "c")  # table
        table.sum()
        table[: 120 << 20] = 1
        """)
    assert job.bytes_by_mark(job["resident"])["table"] == pytest.approx(120 * MIB, rel=0.02)


LEAKS = {
    "strings": 'seen[step] = [f"token-{step}-{n}" for n in range(2000)]  # leak',
    "bytes": "kept.append(bytes([step % 256]) * 200_000)  # leak",
    "one buffer": "log += b'x' * 200_000  # leak",
    "malloc": "[libc.strdup(b'x' * 3000) for _ in range(50)]  # leak",
    "shared memory": "kept.append(mmap.mmap(-1, 1 << 20)); kept[-1].write(b'x' * (1 << 20)); "
    "time.sleep(0.003)  # leak",
    "a bounded cache": 'seen[step % 20] = [f"token-{step}-{n}" for n in range(4000)]',
    "temporaries": 'rows = [{"id": n} for n in range(5000)]',
}


@pytest.mark.parametrize("name", LEAKS)
def test_leaks_of_any_memory_are_listed(profiled, name):
    job = profiled(f"""
        import ctypes, json, mmap, time, numpy as np
        libc, seen, kept, log = ctypes.CDLL(None), {{}}, [], bytearray()
        table = [str(n) for n in range(300_000)]
        for step in range(200):
            scores = np.ones(500_000) * 2
            {LEAKS[name]}
        """)
    assert job.marks(job["leaks"]) == ["leak"] * ("# leak" in LEAKS[name])


def test_a_worker_without_tensors_is_listed(profiled):
    job = profiled("""
        import multiprocessing
        def work():
            text = "x" * (50 << 20)  # worker
        for target in work, int:
            worker = multiprocessing.get_context("fork").Process(target=target)
            worker.start(), worker.join()
        """)
    (worker,) = (it for it in job["processes"] if it["role"] == "worker")
    assert (job["resident_pid"], job.marks(worker["resident"])[0]) == (worker["pid"], "worker")


def test_only_a_variable_that_outlives_its_use_gets_a_hint(profiled):
    job = profiled("""
        import time, numpy as np
        array = np.ones(1 << 20)
        for _ in range(4):
            blob = b"x" * (200 << 20)
            del blob
            time.sleep(0.1)
        """)
    assert [hint["text"].split(" after")[0] for hint in job["hints"]] == ["Add `del array`"]


def test_code_from_a_string_counts_for_the_line_that_runs_it(profiled):
    job = profiled("""
        exec("blob = b'x' * (50 << 20)")  # runs
        """)
    assert job.bytes_by_mark(job["resident"][:1]) == {"runs": pytest.approx(50 * MIB, rel=0.02)}
