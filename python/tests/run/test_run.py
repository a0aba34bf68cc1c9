"""`tenure run`: any program behaves as it does alone, with its large blocks on the pool."""

import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tenure

MIB = 1 << 20
SOURCES = Path(__file__).with_name("programs")
EVERYTHING = ["--report", "--profile=p", "--trace=t.csv", "--limit=auto"]


def served(result):
    """How many blocks the first report says that the pool has given `malloc`."""
    return int(re.search(r"malloc: hooked, .* in (\d+) blocks", result.stderr)[1])


def bytes_by_mark(lines, source):
    text = (SOURCES / source).read_text().splitlines()
    own = [line for line in lines if (line["file"] or "").endswith(source)]
    return {re.search(r"(\w*)[ */]*$", text[line["line"] - 1])[1]: line["bytes"] for line in own}


@pytest.mark.parametrize("options", [["--report"], EVERYTHING], ids=["plain", "observed"])
def test_the_malloc_family_keeps_its_contract(run, build, either_command, options):
    result = run(*options, "--", build("family.c"), command=either_command)
    assert result.stdout == "done\n"
    assert max(map(int, re.findall(r"in (\d+) blocks", result.stderr))) > 1000


CORNERS = """small_stack fork_from_a_thread cancel constructor_joins handlers_lock streams_lock deep_binding
bare_clone protected exit_in_a_handler"""


@pytest.mark.parametrize("options", [[], ["--profile=p", "--limit=auto"]], ids=["plain", "observed"])
def test_what_works_with_glibcs_malloc_still_works(run, build, tmp_path, options):
    library = build("corners.c", "-shared", "-fPIC", "-DLIBRARY", output="library.so")
    program, copy = build("corners.c", library, "-ldl"), shutil.copy(library, tmp_path / "copy.so")
    statuses = {
        corner: run(*options, program, corner, copy, status=None).returncode for corner in CORNERS.split()
    }
    assert statuses == dict.fromkeys(CORNERS.split(), 0)


@pytest.mark.parametrize("option", ["--trace=t.csv", "--limit=64MiB"])
def test_malloc_is_no_cancellation_point_when_it_waits_or_refuses(run, build, option):
    library = build("corners.c", "-shared", "-fPIC", "-DLIBRARY", output="library.so")
    assert run(option, build("corners.c", library, "-ldl"), "cancel", status=None).returncode == 0


SPAWN = "import subprocess, sys; work = b'x' * (20 << 20); subprocess.run(sys.argv[1:], check=True)"


@pytest.mark.parametrize("parent", [[], [sys.executable, "-c", SPAWN]], ids=["launched", "child"])
def test_a_program_keeps_its_own_malloc_and_has_its_size_in_the_profile(run, build, report, parent):
    assert run(*EVERYTHING, "--", *parent, build("own_malloc.c", "-fno-builtin")).stdout == "1\n"
    assert 60 * MIB < report()["resident_bytes"] < 75 * MIB
    assert "its own malloc" in report()["warnings"][0]


def test_the_c_librarys_own_free_takes_a_block_of_the_pool(program):
    program("""
        import ctypes
        libc = ctypes.CDLL("libc.so.6")
        libc.strdup.restype, before = ctypes.c_void_p, tenure.stats().live_bytes
        block = ctypes.c_void_p(libc.strdup(b"x" * MIB))
        assert tenure.stats().live_bytes > before + MIB
        libc.free(block)
        assert tenure.stats().live_bytes < before + MIB
        """)


def test_libtenure_takes_its_memory_from_the_same_pool(run):
    library = Path(os.environ.get("TENURE_COMMAND") or pytest.skip("TENURE_COMMAND is not set")).with_name(
        "libtenure.so"
    )
    code = f"import ctypes, tenure; ctypes.CDLL('{library}').tenure_malloc(50 << 20)"
    code += "; print(tenure.stats().live_bytes >> 20)"
    assert run(sys.executable, "-c", code).stdout == "50\n"


def test_realloc_moves_pages_and_copies_nothing(run, build):
    result = run("--report", build("growing.c"))
    assert served(result) >= 8
    assert float(result.stdout) < 1.1


@pytest.mark.parametrize(
    ("way", "status", "ending"),
    [
        ("return", 3, "status 3"),
        ("_exit", 4, "status 4"),
        ("exec", 5, "killed"),
        ("pthread_exit", 0, "normally"),
        ("15", -15, "SIGTERM"),
        ("9", -9, "killed"),
        ("11", -11, "killed"),
    ],
)
def test_a_program_ends_as_it_would_alone_and_leaves_its_lines(run, build, report, way, status, ending):
    program = build("endings.c")
    assert run(program, way, status=status).stderr == ""
    run(*EVERYTHING, program, way, status=status)
    assert ending in report()["ending"]
    assert bytes_by_mark(report()["resident"], "endings.c")["table"] == pytest.approx(40 * MIB, rel=0.01)


def test_a_profile_names_native_lines_and_keeps_them(run, build, report, either_command):
    program = build("lines.cpp")
    run("--profile=p", program, "--token=swordfish", command=either_command)
    program.unlink()
    found = report()
    expected = {"weights": 120 * MIB, "pages": 80 * MIB, "leak": 60_000_000}
    lines = bytes_by_mark(found["resident"], "lines.cpp")
    assert {mark: lines[mark] for mark in expected} == pytest.approx(expected, rel=0.1)
    assert lines.get("untouched", 0) < 5 * MIB
    assert sum(line["bytes"] for line in found["resident"]) == found["resident_bytes"]
    assert list(bytes_by_mark(found["leaks"], "lines.cpp")) == ["leak"]
    assert found["leaks"][0]["function"].startswith("serve_request")
    assert (found["warnings"], found["processes"][0]["command"]) == ([], "lines")


def test_without_debug_information_the_lines_are_functions(run, build, report):
    run("--profile=p", program := build("lines.cpp", "-g0"))
    first = report()["resident"][0]
    assert (first["file"], first["line"], first["function"]) == (str(program), None, "main")


def test_a_stripped_function_counts_for_its_caller(run, build, report):
    run("--profile=p", build("lines.cpp", "-s", "-Wl,--export-dynamic-symbol=main"))
    assert [line["function"][:2] for line in report()["resident"][:2]] == ["ma", "0x"]


def test_a_killed_programs_names_never_come_from_a_later_build(run, build, report):
    run("--profile=p", build("endings.c"), 9, status=-9)
    build("lines.cpp", output="endings")
    assert "has changed" in report()["warnings"][0]
    assert report()["resident"][0]["line"] is None


@pytest.mark.parametrize("size", [100, 5 * MIB])
def test_a_limit_refuses_blocks_of_any_size(run, build, size):
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    result = run(f"--limit={100 * 400 * MIB / machine}%", build("outgrow.c"), size)
    # A busy machine delays the thread that watches small blocks.
    assert 350 * MIB < int(result.stdout) < (410 if size > MIB else 600) * MIB
    assert result.stderr.count("out of host memory") == 1


def test_a_size_limits_the_pool(run, build):
    assert 90 * MIB < int(run("--limit=100MiB", build("outgrow.c"), 5 * MIB).stdout) < 110 * MIB


@pytest.mark.parametrize("options", [[], ["--profile=p"]])
def test_plugins_load_and_small_blocks_stay_with_a_preloaded_allocator(run, build, tmp_path, options):
    allocator, plugin = (
        build("allocator.c", "-shared", "-fPIC"),
        build("plugins.c", "-shared", "-fPIC", "-DPLUGIN", output="0.so"),
    )
    plugins = [shutil.copy(plugin, tmp_path / f"{number}.so") for number in range(1, 60)]
    result = run(*options, build("plugins.c", "-ldl"), *plugins, env={"LD_PRELOAD": str(allocator)})
    assert result.stdout == "1 small, 0 large\n"


def test_a_small_program_gets_no_thread_and_inherits_what_it_would(run, either_command):
    command = ["grep", "-E", "Sig(Ign|Blk|Cgt)|Threads", "/proc/self/status"]
    assert run("--profile=p", *command, command=either_command).stdout == subprocess.check_output(
        command, text=True
    )
    assert run("ls", "/proc/self/fd", command=either_command).stdout.split() == ["0", "1", "2", "3"]


def test_a_service_keeps_its_ignored_sigpipe(run):
    ignore = lambda: signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # noqa: E731
    cargos = os.environ.get("TENURE_COMMAND") or pytest.skip("TENURE_COMMAND is not set")
    mask = run("grep", "SigIgn", "/proc/self/status", command=cargos, preexec_fn=ignore).stdout.split()[1]
    assert int(mask, 16) >> signal.SIGPIPE - 1 & 1


def test_a_job_that_stays_small_still_gets_its_profile_and_report(run, report):
    assert "whole process" in run("--profile=p", "--report", "true").stderr
    assert report()["complete"]


def test_the_programs_of_a_script_are_one_job(run, build, report):
    run("--profile=p", "sh", "-c", '"$0" _exit & "$0" return & "$0" return; wait', build("endings.c"))
    endings = sorted(process["ending"] for process in report()["processes"])
    assert endings == ["it ended with status 3"] * 2 + ["it ended with status 4"]


def test_python_has_one_runtime_and_its_own_lines(run, report, tmp_path, either_command):
    (tmp_path / "job.py").write_text("import numpy\nblob = b'x' * (60 << 20)\narray = numpy.ones(1 << 20)")
    result = run("--profile=p", "--report", sys.executable, "job.py", command=either_command)
    assert result.stderr.count("tenure, process") == 1
    assert [(report()[key][0]["line"]) for key in ("resident", "peak")] == [2, 3]
    run("--profile=p", sys.executable, "-S", "-c", "blob = b'x' * (60 << 20)", command=either_command)
    assert "lacks the package" in report()["warnings"][0]


def test_the_library_leaves_rss_once_pythons_runtime_has_taken_over(run):
    maps = run(sys.executable, "-c", "print(open('/proc/self/smaps').read())").stdout
    size, rss = re.search(r"r-xp .*preload.*\nSize: +(\d+)(?:.*\n)+?Rss: +(\d+)", maps).groups()
    assert int(rss) < int(size) / 4


@pytest.mark.parametrize(
    ("flags", "mode", "reason"), [(["-static"], 0o755, "statically linked"), ([], 0o4755, "set-uid")]
)
def test_a_program_that_cannot_be_served_gets_one_line_and_runs(run, build, flags, mode, reason):
    (program := build("endings.c", *flags)).chmod(mode)
    [line] = run(program, "return", status=3).stderr.splitlines()
    assert reason in line


def test_a_sanitizer_keeps_its_allocator(run, build):
    assert run("--report", build("endings.c", "-fsanitize=address"), "_exit", status=4).stderr == ""


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["missing-program"], 127, "cannot run missing-program"),
        (["/etc/passwd"], 126, "Permission denied"),
        (["--limit=lots", "true"], 2, "512MiB"),
        (["--limit=0%", "true"], 2, "percentage"),
        (["--profile=data", "cat", "data"], 2, "would destroy"),
        ([], 2, "PROGRAM"),
    ],
)
def test_bad_usage_names_its_cause(run, tmp_path, words, status, cause):
    (tmp_path / "data").write_text("mine")
    assert cause in run(*words, status=status).stderr
    assert (tmp_path / "data").read_text() == "mine"


def test_compare_runs_any_program_both_ways(run):
    result = run("--compare", "sh", "-c", 'echo "${LD_PRELOAD:+preloaded}"')
    assert (result.stdout, "peak memory" in result.stderr) == ("preloaded\n\n", True)


def test_the_package_may_lie_in_a_folder_with_a_space(python, tmp_path):
    shutil.copytree(Path(tenure.__file__).parent, tmp_path / "my packages/tenure")
    code = "import tenure; assert 'my packages' in tenure.__file__"
    code += " and tenure.stats().frameworks['malloc'].hooked"
    assert python("-m", "tenure", "-c", code, env={"PYTHONPATH": str(tmp_path / "my packages")}).stderr == ""


@pytest.mark.parametrize("options", [[], ["--profile=p"]])
def test_some_of_cpythons_own_tests_pass(run, options):
    if not importlib.util.find_spec("test.test_mmap"):
        pytest.skip("this Python has no tests")
    suites = ["test_mmap", "test_fork1", "test_threading_local", "test_array", "test_zlib"]
    assert "SUCCESS" in run(*options, sys.executable, "-m", "test", *suites).stdout
