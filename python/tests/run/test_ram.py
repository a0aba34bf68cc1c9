"""`--ram`, from outside. The library's own tests are in `crates/tenure/tests/pool/linux/spilling.rs`."""

import json
import os
import re
import resource
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

MIB = 1 << 20
TENURE = Path(sys.executable).with_name("tenure")
job_bytes = runpy.run_path(Path(__file__).parents[3] / "benches/job_memory.py")["job_bytes"]

SWEEPS = """
    import numpy
    rows = numpy.empty((400, MIB // 8))
    for index, row in enumerate(rows):
        row[:] = index
    for _ in range(2):
        assert [row[::64].sum() for row in rows] == [index * 2048 for index in range(400)]
        tenure.step()
"""


@pytest.fixture(autouse=True)
def _a_disk(tmp_path):
    if subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path], text=True).strip() == "tmpfs":
        pytest.skip("the tests' folder lies in memory")


def watch(command, folder):
    """A job's output, and samples of its memory."""
    samples, environment = [], os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        list(map(str, command)), cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as job:
        deadline = time.monotonic() + 280
        while job.poll() is None and time.monotonic() < deadline:
            samples.append(job_bytes(job.pid, folder))
            time.sleep(0.02)
        job.kill()
        output = job.stdout.read()
    assert job.returncode == 0
    return output, samples


@pytest.mark.parametrize("seed", [1, 2])
def test_threads_keep_their_bytes_through_forks_reads_and_writes(build, tmp_path, seed):
    command = [
        TENURE,
        "run",
        "--ram",
        "192MiB",
        "--spill-dir",
        tmp_path,
        "--",
        build("stress.c"),
        seed,
        50,
        32,
    ]
    refusals, samples = watch(command, tmp_path)
    assert int(refusals) == 0
    assert 48 * MIB < statistics.median(samples) < 192 * MIB


def test_a_file_that_cannot_grow_refuses_blocks_and_spoils_none(build, run, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 * MIB, 64 * MIB))

    result = run("--ram", "128MiB", "--spill-dir", tmp_path, build("stress.c"), 3, 30, 32, preexec_fn=limit)
    assert int(result.stdout) > 0
    assert f"the spill file in {tmp_path} cannot grow: File too large" in result.stderr


def test_so_does_a_disk_that_fills(build, tmp_path):
    def in_private(script):
        return subprocess.run(
            ["unshare", "-m", "sh", "-ec", script], cwd=tmp_path, text=True, capture_output=True, timeout=280
        )

    mount = "mount -o loop image disk"
    if in_private(f"mkdir disk; truncate -s 160M image; mkfs.ext4 -q image; {mount}").returncode:
        pytest.skip("a disk image cannot be mounted here")
    result = in_private(f"{mount}; {TENURE} run --ram 128MiB --spill-dir disk {build('stress.c')} 4 30 32")
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 0
    assert "cannot grow: No space left on device" in result.stderr


def test_training_with_workers_gives_the_same_losses_in_less_memory(tmp_path):
    (tmp_path / "train.py").write_text("""if True:
        import torch
        torch.manual_seed(0)
        layers = [module for _ in range(48) for module in (torch.nn.Linear(32, 32), torch.nn.GELU())]
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.Adam(model.parameters())
        loader = torch.utils.data.DataLoader(torch.randn(4, 40_000, 32), batch_size=2, num_workers=2)
        for _ in range(2):
            for batch in loader:
                (loss := (model(batch) - batch).square().mean()).backward()
                optimizer.step()
                print(loss.item())
    """)
    launcher = [sys.executable, "-m", "tenure"]
    expected, whole = watch([*launcher, "train.py"], tmp_path)
    ram = max(whole) * 6 // 10
    losses, samples = watch([*launcher, "--ram", ram, "--spill-dir", tmp_path, "train.py"], tmp_path)
    assert losses == expected
    assert len(losses.split()) == 4
    assert statistics.quantiles(samples, n=10)[-1] < ram


def test_a_block_larger_than_the_size_works_and_is_reported(program, tmp_path):
    errors = program(SWEEPS, "--ram", "160MiB", "--spill-dir", ".", "--report", "--profile", "p").stderr
    written, read = map(
        float, re.search(r"--ram 160.0 MiB: .* wrote (\S+) MiB, read (\S+) MiB, waited", errors).groups()
    )
    assert 250 < written < 450
    assert read > 500
    figures = json.loads(subprocess.check_output([TENURE, "report", tmp_path / "p", "--json"]))
    assert figures["spill"]["ram_bytes"] == 160 * MIB
    assert figures["spill"]["written_bytes"] / MIB == pytest.approx(written, rel=0.1)
    assert figures["resident"][0]["source"].startswith("rows = numpy.empty")
    assert figures["resident"][0]["bytes"] == pytest.approx(400 * MIB, rel=0.1)
    assert "It wrote" in subprocess.check_output([TENURE, "report", tmp_path / "p"], text=True)


def test_a_profile_estimates_other_sizes(program, tmp_path):
    program(SWEEPS, "--profile", "p")

    def estimates(size):
        figures = json.loads(
            subprocess.check_output([TENURE, "report", tmp_path / "p", "--ram", size, "--json"])
        )
        assert figures["spill"] is None
        return figures["seconds"], {it["ram_bytes"] // MIB: it for it in figures["ram_estimates"]}

    seconds, all_sizes = estimates("160MiB")
    times = [it["seconds"] for it in all_sizes.values()]
    assert len(times) > 2
    assert seconds < times[0] < times[-1] == max(times)
    assert 250 * MIB < all_sizes[160]["written_bytes"] < 400 * MIB
    assert estimates("1GiB")[1][1024]["written_bytes"] == 0
    assert estimates("33MiB")[1][33]["seconds"] is None


def test_a_job_that_fits_has_no_file(program):
    source = """
        import numpy
        for _ in range(20):
            numpy.ones(100 * MIB, "uint8")
        links = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
        assert not [link for link in links if link.startswith(os.getcwd())]
    """
    assert "wrote 0 B, read 0 B" in program(source, "--ram", "256MiB", "--spill-dir", ".", "--report").stderr


def test_a_program_or_a_variable_can_set_the_size(program):
    check = SWEEPS + "\n    assert rss('VmHWM') < 300 * MIB"
    program("\n    tenure.install(ram='160MiB', spill_dir='.')" + check, plain=True)
    program(check, plain=True, env={"TENURE_RAM": "160MiB", "TENURE_SPILL_DIR": "."})
    program(check, plain=True, status=1)


def test_a_variable_of_zero_is_off(program):
    source = "import numpy; assert numpy.ones(100 * MIB, 'uint8').all()"
    assert "--ram" not in program(source, "--report", env={"TENURE_RAM": "0"}).stderr


def test_a_share_is_of_the_machine(run):
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    half, auto = (int(run("--ram", share, "printenv", "TENURE_RAM").stdout) for share in ("50%", "auto"))
    assert 64 * MIB < half <= total / 2
    assert 64 * MIB < auto < total


def test_memory_that_cannot_spill_gives_an_error_with_the_least_size(program):
    source = """
        import mmap, time, numpy
        try:
            fixed = mmap.mmap(-1, 200 * MIB, mmap.MAP_PRIVATE)
            fixed[::4096] = bytes(200 * 256)
            for _ in range(10):
                time.sleep(0.1)
                numpy.ones(4 * MIB, "uint8")
        except MemoryError as error:
            print(error)
    """
    message = program(source, "--ram", "128MiB").stdout
    least = int(re.search(r"cannot go to disk.* needs at least (\d+)MiB", message)[1])
    assert 128 < least < 300


def test_small_objects_get_an_error_too(program):
    source = """
        def grow():
            kept = None
            for number in range(20_000_000):
                kept = (kept, number)
        print(raised(MemoryError, grow))
    """
    assert "--ram for the memory that cannot go to disk" in program(source, "--ram", "128MiB").stdout


def test_a_disk_that_loses_the_memory_ends_the_job_with_a_message(program):
    source = (
        SWEEPS
        + """
    import faulthandler, time
    faulthandler.enable()
    time.sleep(1)
    for number in os.listdir("/proc/self/fd"):
        if os.path.realpath(f"/proc/self/fd/{number}").startswith(os.getcwd()):
            os.truncate(int(number), 0)
    print(rows.sum())
    """
    )
    result = program(source, "--ram", "160MiB", "--spill-dir", ".", status=74)
    assert "is lost: the disk failed" in result.stderr
    assert not result.stdout


def test_compare_counts_the_page_cache(program):
    table = program(SWEEPS, "--ram", "200MiB", "--compare").stderr
    ours, plain = map(float, re.search(r"peak memory +(\S+) MiB +(\S+) MiB", table).groups())
    assert 150 < ours < 300 < plain


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--ram", "512"], "is a unit missing?"),
        (["--ram", "lots"], "or auto, or a percentage"),
        (["--ram", "150%"], "at most 100"),
        (["--spill-dir", "."], "--spill-dir needs --ram"),
        (["--ram", "1GiB", "--spill-dir", "/dev/shm"], "it lies in memory"),
        (["--ram", "1GiB", "--spill-dir", "missing"], "cannot spill to missing"),
    ],
)
def test_bad_options_are_refused(run, options, reason):
    assert reason in run(*options, "true", status=2).stderr
