"""These tests use the stand-in for the CUDA driver or, with TEST_ON_GPU=1, the machine's own."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

ON_GPU = "TEST_ON_GPU" in os.environ


@pytest.fixture(scope="session")
def sources():
    return Path(__file__).parents[3] / "crates/tenure-stand-in/driver"


@pytest.fixture(scope="session")
def nvidia_headers():
    """They come with PyTorch's CUDA libraries."""
    return next(Path(sysconfig.get_path("purelib"), "nvidia").glob("*/include/cuda.h")).parent


@pytest.fixture(scope="session")
def stand_in(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-in")
    subprocess.run([sources / "../runtime/build", folder, sysconfig.get_path("purelib")], check=True)
    return folder


@pytest.fixture(scope="session")
def driver(stand_in):
    """The environment of a process that has a driver."""
    return {} if ON_GPU else {"LD_LIBRARY_PATH": str(stand_in), "STAND_IN_BYTES": str(1 << 30)}


@pytest.fixture(scope="session")
def runtime(driver, stand_in):
    """The environment of a process in which PyTorch finds a device."""
    # Expandable segments would otherwise ask NVML, which has no stand-in.
    preload = {"LD_PRELOAD": str(stand_in / "runtime.so"), "TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC": "0"}
    return driver if ON_GPU else driver | preload
