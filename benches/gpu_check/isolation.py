"""Runs a function in a process of its own, on one allocator. The processes are forked from one that has
imported PyTorch and has not used CUDA."""

import faulthandler
import multiprocessing
import os
import platform
import signal
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

ALLOCATORS = ("native", "expandable_segments", "tenure")
MOST_OUTPUT = 8000


class Skip(Exception):
    """This machine cannot run a check."""


class Failure(Exception):
    pass


class Timeout(Failure):
    """It says nothing of whether the check would have passed."""


class Runner:
    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        # One process that hangs leaves time for the others.
        self._most_seconds = seconds / 3
        for name in [
            name for name in os.environ if name.startswith("TENURE_") or name.endswith("_ALLOC_CONF")
        ]:
            del os.environ[name]
        # cuBLAS is deterministic only with the first.
        os.environ.update(CUBLAS_WORKSPACE_CONFIG=":4096:8", HF_HUB_OFFLINE="1", USE_HUB_KERNELS="NO")
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["torch", "torch._dynamo"])
        self.machine: dict[str, Any] = self.call("native", describe_machine)

    def _seconds(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise Timeout("there was no time left to run it")
        return min(left, self._most_seconds)

    def call(self, allocator: str, function: Callable[..., Any], *arguments: Any) -> Any:
        seconds, (receiver, sender) = self._seconds(), self._context.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as folder:
            task = partial(function, *arguments)
            child = self._context.Process(target=_child, args=(sender, folder, seconds, allocator, task))
            child.start()
            sender.close()
            child.join(seconds + 1)
            kind = Timeout if child.exitcode is None else Failure
            if child.exitcode is None and child.pid:
                os.killpg(child.pid, signal.SIGKILL)
                child.join()
            if child.exitcode:
                with open(f"{folder}/output", errors="replace") as output:
                    raise kind(f"exit status {child.exitcode} on {allocator}\n{output.read()[-MOST_OUTPUT:]}")
        result = receiver.recv()
        if isinstance(result, Skip):
            raise result
        return result

    def command(self, *arguments: str, **environment: str) -> str:
        """Returns its output."""
        try:
            result = subprocess.run(
                arguments,
                env=os.environ | environment,
                capture_output=True,
                text=True,
                timeout=self._seconds(),
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Failure(str(error)) from None
        if result.returncode:
            raise Failure(
                f"exit status {result.returncode}\n{(result.stdout + result.stderr)[-MOST_OUTPUT:]}"
            )
        return result.stdout


def _child(sender: Connection, folder: str, seconds: float, allocator: str, task: Callable[[], Any]) -> None:
    os.setpgrp()
    os.chdir(folder)
    output = os.open("output", os.O_WRONLY | os.O_CREAT)
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    faulthandler.enable()
    faulthandler.dump_traceback_later(seconds)
    try:
        _use(allocator)
        sender.send(task())
    except Skip as skip:
        sender.send(skip)
    except BaseException:
        traceback.print_exc()
        raise SystemExit(1) from None


def _use(allocator: str) -> None:
    import torch

    if allocator == "expandable_segments":
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    if allocator == "tenure":
        import tenure

        tenure.install(cuda=True)
        hook = tenure.stats().frameworks["torch.cuda"]
        assert hook.hooked, hook.reason


def describe_machine() -> dict[str, Any]:
    import ctypes

    import torch

    import tenure

    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return {
        "card": torch.cuda.get_device_name(),
        "devices": torch.cuda.device_count(),
        "memory_bytes": torch.cuda.mem_get_info()[1],
        "driver": version.value,
        # The stand-in for the driver runs none.
        "runs_kernels": torch.tensor([20.0]).cuda().add_(22).item() == 42,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "tenure": tenure.__version__,
    }
