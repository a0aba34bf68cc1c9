"""`--limit auto` and `--limit N%`. The cgroups here are folders of ordinary files."""

import pytest

from tenure import _limits

MIB = 1 << 20
V2 = "30 24 0:26 {root} {top}/unified rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = "31 24 0:27 {root} {top}/memory\\040v1 rw - cgroup cgroup rw,cpu,memory\n"
OTHERS = "22 1 8:1 / / rw - ext4 /dev/sda rw\n32 24 0:28 / {top}/pids rw - cgroup cgroup rw,pids\n"


@pytest.mark.parametrize(
    ("groups", "mounts", "root", "expected"),
    [
        ("0::/pod/job", V2, "/", [("unified/pod/job", 2), ("unified/pod", 2), ("unified", 2)]),
        ("0::/", V2, "/", [("unified", 2)]),
        ("0::/../outside", V2, "/", [("unified", 2)]),
        ("0::/docker/abc/pod", V2, "/docker/abc", [("unified/pod", 2), ("unified", 2)]),
        ("5:pids:/x\n4:cpu,memory:/docker/abc", V1, "/docker/abc", [("memory v1", 1)]),
        ("4:cpu,memory:/known/to/the/host", V1, "/", [("memory v1", 1)]),
        ("4:cpu,memory:/a:b\n0::/", V1 + V2, "/", [("memory v1/a:b", 1), ("memory v1", 1), ("unified", 2)]),
        ("0::/pod", "", "/", []),
        ("", V1 + V2, "/", []),
    ],
)
def test_cgroups_are_found(tmp_path, groups, mounts, root, expected):
    for folder in "unified/pod/job", "memory v1/a:b", "pids/x":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text((OTHERS + mounts).format(root=root, top=tmp_path))
    found = [(group.folder, group.version) for group in _limits.cgroups(str(tmp_path))]
    assert found == [(str(tmp_path / folder), version) for folder, version in expected]


IN_CGROUPS = """
import numpy as np, pathlib
from tenure import _limits
def group(name, version, **files):
    pathlib.Path(name).mkdir(exist_ok=True)
    for file, text in files.items():
        pathlib.Path(name, f"memory.{file}").write_text(f"{text}\\n")
    return _limits.Cgroup(os.path.abspath(name), version)
def install(limit, *groups):
    _limits.cgroups = lambda: list(groups)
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
        import numpy as np, resource
        resource.setrlimit(resource.RLIMIT_AS, (rss("VmSize") + 500 * MIB, resource.RLIM_INFINITY))
        kept = []
        def grow():
            while True:
                kept.append(np.empty(10 * MIB, "u1"))
        print(raised(MemoryError, grow))
        assert len(kept) >= 30
        bytearray(10 * MIB)
        """
    message = program(source, "--limit", limit, "--profile=p").stdout
    assert "ulimit -v" in message
    line = int(message.rpartition("program.py:")[2])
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
