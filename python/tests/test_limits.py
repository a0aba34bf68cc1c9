"""`--limit auto` and `--limit N%`. The cgroups here are folders of ordinary files."""

import re

import pytest

IN_CGROUPS = """
import numpy as np, pathlib
from tenure import _limits
def group(name, version, **files):
    pathlib.Path(name).mkdir(exist_ok=True)
    for file, text in files.items():
        pathlib.Path(name, f"memory.{file}").write_text(f"{text}\\n")
    return name, version
def install(limit, *groups):
    kinds = {1: "cgroup", 2: "cgroup2"}
    mount = lambda name, version: f"1 1 0:1 / {os.path.abspath(name)} rw - {kinds[version]} x rw,memory\\n"
    pathlib.Path("cgroup").write_text("1:memory:/\\n0::/\\n")
    pathlib.Path("mountinfo").write_text("".join(mount(*group) for group in groups))
    _limits.PROCESS = os.getcwd()
    tenure.install(limit=limit)
def refusal(size):
    return raised(MemoryError, lambda: np.empty(size * MIB, "u1"))
"""


def test_the_tightest_ancestor_holds_and_its_page_cache_is_room(program):
    source = """
stat = f"anon 5\\nactive_file {100 * MIB}\\ninactive_file {200 * MIB}"
pod = group("pod", 2, max=1000 * MIB, current=900 * MIB, stat=stat)
install("auto", group("job", 2, max="max", current=0), pod)
assert tenure.default_pool().limit == 950 * MIB
assert "350.0 MiB is left within the cgroup" in refusal(351) and "/pod, 1000.0 MiB" in refusal(351)
# What has not been touched is in no cgroup's count yet.
kept = np.empty(300 * MIB, "u1")
refusal(60)
del kept
np.empty(340 * MIB, "u1")
# The rest of the job has grown.
group("pod", 2, current=1200 * MIB)
refusal(60)
"""
    program(IN_CGROUPS + source, plain=True)


def test_version_1_tells_of_ancestors_that_are_not_mounted(program):
    source = """
stat = f"inactive_file 1\\nhierarchical_memory_limit {1000 * MIB}\\ntotal_inactive_file {100 * MIB}"
install("auto", group("job", 1, limit_in_bytes=2**63 - 4096, usage_in_bytes=850 * MIB, stat=stat))
assert "200.0 MiB is left" in refusal(201)
tenure.install(limit="600MiB")
np.empty(500 * MIB, "u1")
"""
    program(IN_CGROUPS + source, plain=True)


def test_a_share_allows_for_the_rest_of_the_process_and_for_its_workers(program):
    source = """
install("50%", group("job", 2, max=800 * MIB, current=0))
np.empty(300 * MIB, "u1")
text = b"x" * (150 * MIB)
assert "50% of the cgroup" in refusal(300)
del text
for make in np.empty, np.ones:
    (ready, tell), (wait, finish) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        kept = make(200 * MIB, "u1")
        os.write(tell, b"."), os.read(wait, 1), os._exit(0)
    os.close(tell), os.read(ready, 1)
    refusal(250)
    os.write(finish, b"."), os.wait()
    np.empty(250 * MIB, "u1")
"""
    program(IN_CGROUPS + source, plain=True)


@pytest.mark.parametrize("limit", ["auto", "90%"])
def test_under_ulimit_the_exception_names_the_leading_lines(program, tmp_path, limit):
    source = """
        import numpy as np, resource, time
        resource.setrlimit(resource.RLIMIT_AS, (rss("VmSize") + 500 * MIB, resource.RLIM_INFINITY))
        # Limits are read again after a tenth of a second.
        time.sleep(0.15)
        kept = []
        def grow():
            while True:
                kept.append(np.empty(10 * MIB, "u1"))
        print(raised(MemoryError, grow))
        assert len(kept) >= 30
        del kept[-1]
        bytearray(8 * MIB)
        """
    message = program(source, "--limit", limit, "--profile=p").stdout
    assert "ulimit -v" in message
    line = int(re.search(r"program.py:(\d+)", message)[1])
    assert "kept.append" in (tmp_path / "program.py").read_text().splitlines()[line - 1]


def test_spawned_children_have_the_limit_of_the_machine(program):
    source = """
        import subprocess, numpy as np
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, __file__, "child"], check=True)
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        assert tenure.default_pool().limit <= machine // 2
        assert "is left within" in raised(MemoryError, lambda: np.empty(machine // 2, "u1"))
        """
    program(source, plain=True, env={"TENURE_INSTALL": "1", "TENURE_LIMIT": "50%"})


@pytest.mark.parametrize("limit", ["0%", "101%", "nan%", "%", "ninety%"])
def test_a_bad_share_is_refused(python, limit):
    assert "percentage" in python("-m", "tenure", "--limit", limit, "-c", "", status=2).stderr


def test_a_worker_claims_only_what_it_has_yet_to_touch(program):
    source = """
install("auto", group("job", 2, max=1000 * MIB, current=0))
def while_a_worker_has(work, check):
    (ready, tell), (wait, finish) = os.pipe(), os.pipe()
    if not os.fork():
        kept = work()
        os.write(tell, b"."), os.read(wait, 1), os._exit(0)
    os.close(tell), os.read(ready, 1)
    check()
    os.write(finish, b"."), os.wait()

def give_back():
    filled = np.ones(600 * MIB, "u1")
    small = np.ones(60 * MIB, "u1")
    del filled
    tenure.trim()
    return small

def keep_the_untouched():
    untouched, filled = np.empty(400 * MIB, "u1"), np.ones(400 * MIB, "u1")
    return untouched

while_a_worker_has(give_back, lambda: np.empty(800 * MIB, "u1"))
while_a_worker_has(keep_the_untouched, lambda: refusal(800))
"""
    program(IN_CGROUPS + source, plain=True)


def test_memory_high_is_a_limit_too(program):
    source = """
install("auto", group("job", 2, max=2000 * MIB, high=1000 * MIB, current=900 * MIB))
assert "50.0 MiB is left" in refusal(51)
"""
    program(IN_CGROUPS + source, plain=True)


# A real share of the machine, since a folder of files would not follow the process's growth.
WITHIN_400_MIB = """
import gc, threading, time
machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
def limit():
    tenure.install(limit=f"{100 * (rss('RssAnon') + 400 * MIB) / machine}%")
    return rss("VmRSS") + 400 * MIB
"""
GROWTH = {
    "objects": "kept.append([(n, str(n)) for n in range(1000)])",
    "bytes": "kept.append(b'x' * MIB)",
    "arrow": "kept.append(pc.multiply(ids, 3))",
    "arrow-pausing": "kept.append(pc.multiply(ids, 3)); time.sleep(0.002)",
    "polars": "kept.append(frame.select(pl.col('a') * 3))",
}


@pytest.mark.parametrize("plain", [False, True], ids=["launcher", "install"])
@pytest.mark.parametrize("kind", GROWTH)
def test_any_growth_gets_an_error_on_its_own_line_and_thread(program, kind, plain):
    source = f"""
if "pc" in {GROWTH[kind]!r}:
    import pyarrow, pyarrow.compute as pc
    ids = pyarrow.array(range(200_000))
if "pl" in {GROWTH[kind]!r}:
    import polars as pl
    frame = pl.select(a=pl.int_range(200_000))
most, errors = limit(), []
def grow():
    kept = []
    try:
        for _ in range(6000): {GROWTH[kind]}
    except MemoryError as error:
        kept.clear(), errors.append(error)
thread = threading.Thread(target=grow)
thread.start(), thread.join()
[error] = errors
assert {kind == "bytes"} or (type(error), "keeps growing" in str(error)) == (tenure.OutOfMemoryError, True)
# A busy machine delays the thread that watches.
assert most - 60 * MIB < rss("VmHWM") < most + 150 * MIB
"""
    program(WITHIN_400_MIB + source, plain=plain)


@pytest.mark.parametrize(
    "make",
    [
        "numpy.ones(250 * MIB, 'u1')",
        "torch.ones(250 * MIB, dtype=torch.uint8)",
        "[str(n) for n in range(3_500_000)]",
    ],
)
def test_garbage_is_collected_before_anything_is_refused(program, make):
    source = f"""
import numpy{", torch" * ("torch" in make)}
limit()
gc.set_threshold(10**9)
for _ in range(4):
    cycle = [{make}]
    cycle.append(cycle)
    del cycle
"""
    program(WITHIN_400_MIB + source)


def test_calls_that_outlast_their_interruption_get_one_error(program):
    source = """
import ctypes, mmap, time
# A slow collection makes this thread ask for the GIL while the next error is being made.
objects = [[] for _ in range(500_000)]
maps = [mmap.mmap(-1, 24 * MIB, flags=mmap.MAP_PRIVATE) for _ in range(25)]
addresses = [ctypes.addressof(ctypes.c_char.from_buffer(it)) for it in maps]
limit()
errors = 0
for _ in range(4):
    try:
        for address in addresses:
            ctypes.memset(address, 1, 24 * MIB)
        time.sleep(5)
    except MemoryError:
        errors += 1
        for _ in range(10):
            time.sleep(0.01)
    for it in maps:
        it.madvise(mmap.MADV_DONTNEED)
    time.sleep(0.6)
assert errors == 4
"""
    program(WITHIN_400_MIB + source)


@pytest.mark.parametrize("plain", [False, True], ids=["launcher", "install"])
@pytest.mark.parametrize("gil", ["PyDLL", "CDLL"], ids=["GIL-kept", "GIL-released"])
@pytest.mark.parametrize("ask", ["b'x'.__mul__", "numpy.empty", "torch.empty"])
def test_a_refusal_takes_the_place_of_an_interruption(program, ask, gil, plain):
    source = f"""
import ctypes, mmap, numpy{", torch" * ("torch" in ask)}
from functools import partial
pages = mmap.mmap(-1, 420 * MIB, flags=mmap.MAP_PRIVATE)
address, libc = ctypes.byref(ctypes.c_char.from_buffer(pages)), ctypes.{gil}(None)
steps = [partial(libc.memset, address, 1, len(pages)), partial(libc.usleep, 500_000)]
steps.append(partial({ask}, 100 * MIB))
limit()
try:
    # No instruction of Python's runs between the steps, so the interruption has to wait.
    list(map(partial.__call__, steps))
except {"RuntimeError" if "torch" in ask else "MemoryError"} as error:
    for _ in range(30):
        time.sleep(0.01)
    print(error)
else:
    raise AssertionError("nothing was raised")
"""
    assert "keeps growing" not in program(WITHIN_400_MIB + source, plain=plain).stdout


def test_refusals_that_are_ignored_do_not_put_an_interruption_off(program):
    source = """
import ctypes
malloc, kept = ctypes.PyDLL(None).malloc, []
most = limit()
def grow():
    for _ in range(1000):
        kept.append([str(n) for n in range(20_000)])
        assert not malloc(1000 * MIB)
assert "keeps growing" in raised(MemoryError, grow)
assert rss("VmHWM") < most + 150 * MIB
"""
    program(WITHIN_400_MIB + source)


def test_a_job_that_is_near_its_limit_and_level_goes_on(program):
    source = """
import numpy
limit()
table = numpy.ones(394 * MIB, "u1")
for _ in range(300):
    rows = [str(n) for n in range(3000)]
    time.sleep(0.002)
"""
    program(WITHIN_400_MIB + source)
