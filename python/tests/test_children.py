"""Each child process has its own pool, report and trace."""

import re

import pytest


def reports(text):
    """Each process's id, and what it says of the frameworks."""
    return dict(re.findall(r"tenure, process (\d+): .*\n((?:  .*\n)*)", text))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("plain", [False, True], ids=["launcher", "install"])
def test_workers_that_end_or_are_terminated(program, tmp_path, method, plain):
    source = f"""
        import multiprocessing, numpy, time

        def work(done, wait):
            raised(MemoryError, lambda: numpy.ones(100 * MIB, "u1"))
            numpy.empty(3 * MIB, "u1")
            done.set()
            time.sleep(wait)

        if __name__ == "__main__":
            if {plain}:
                tenure.install(limit="64MiB", report=True, trace="t.csv")
            numpy.empty(50 * MIB, "u1")
            context = multiprocessing.get_context("{method}")
            for wait in 0, 600:
                done = context.Event()
                worker = context.Process(target=work, args=(done, wait))
                worker.start(), done.wait()
                if wait:
                    worker.terminate()
                worker.join()
                assert worker.exitcode == (-15 if wait else 0)
                print(worker.pid)
        """
    result = program(source, "--limit=64MiB", "--report", "--trace=t.csv", plain=plain)
    workers = result.stdout.split()
    assert len(workers) == 2
    for worker in workers:
        assert "numpy: hooked, 3.0" in reports(result.stderr)[worker]
        trace = (tmp_path / f"t.{worker}.csv").read_text()
        assert f",{3 << 20}," in trace
        assert f",{50 << 20}," not in trace
    assert (tmp_path / "t.csv").read_text().count(f",{50 << 20},") == 1


RANK = """
import os, torch, torch.distributed as distributed
distributed.init_process_group("gloo")
torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(64, 300), torch.randn(64, 1))
sampler = torch.utils.data.DistributedSampler(data)
loader = torch.utils.data.DataLoader(data, 8, sampler=sampler, num_workers=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(300, 1))
optimizer, losses = torch.optim.SGD(model.parameters(), 0.01), []
for x, y in [*loader, *loader]:
    loss = torch.nn.functional.mse_loss(model(x), y)
    optimizer.zero_grad(), loss.backward(), optimizer.step()
    losses.append(loss.item().hex())
os.write(1, f"{distributed.get_rank()} {os.getpid()} {losses}\\n".encode())
distributed.barrier()
distributed.destroy_process_group()
"""


def test_two_ranks_of_torchrun_have_the_same_losses(python, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous, "rank.py"]
    plain, hooked = [
        python(*launcher, *torchrun, env={"GLOO_SOCKET_IFNAME": "lo"})
        for launcher in ([], ["-m", "tenure", "--report", "--trace=t.csv"])
    ]
    before, after = [
        sorted(re.findall(r"^([01]) (\d+) (.*)", run.stdout, re.MULTILINE)) for run in (plain, hooked)
    ]
    assert [losses for _, _, losses in before] == [losses for _, _, losses in after]
    assert len(after) == 2
    for _, process, _ in after:
        assert re.search(r"torch: hooked, [1-9]", reports(hooked.stderr)[process])
        assert (tmp_path / f"t.{process}.csv").exists()
    assert len(reports(hooked.stderr)) >= 2 + 2 * 2 * 2
