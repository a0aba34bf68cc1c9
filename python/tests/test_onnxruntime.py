"""ONNX Runtime's sessions on the pool."""

import textwrap

import pytest

pytestmark = pytest.mark.usefixtures("model")

PRELUDE = """
import numpy, onnxruntime
def run(session, rows):
    return session.run(None, {"x": numpy.ones(1, "f"), "shape": numpy.array([rows, 512])})[0] / 512 / 512
"""


@pytest.fixture
def sessions(program):
    return lambda source, *options, **keywords: program(
        PRELUDE + textwrap.dedent(source), *options, **keywords
    )


def test_sessions_are_hooked_with_any_options_and_older_ones_go_on(sessions):
    result = sessions(
        """
        older = onnxruntime.InferenceSession("model.onnx")
        tenure.install()
        assert run(older, 64) == 64 and through("onnxruntime") == 0
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        for arguments in [], [options], [options]:
            before = through("onnxruntime")
            assert run(onnxruntime.InferenceSession("model.onnx", *arguments), 2048) == 2048
            assert through("onnxruntime") - before >= 8 * MIB
        """,
        plain=True,
    )
    assert result.stderr == ""


def test_the_limit_raises_the_usual_error_and_the_session_goes_on(sessions):
    sessions(
        """
        session = onnxruntime.InferenceSession("model.onnx")
        usual = onnxruntime.capi.onnxruntime_pybind11_state.RuntimeException
        assert "the pool's limit is 64.0 MiB" in raised(usual, lambda: run(session, 65536))
        assert run(session, 8192) == 8192
        """,
        "--limit=64MiB",
    )


def test_sessions_leave_nothing_behind(sessions):
    sessions(
        """
        def cycles(count):
            for _ in range(count):
                run(onnxruntime.InferenceSession("model.onnx"), 256)
            return tenure.stats().live_bytes, rss()
        (live, resident), (live_after, resident_after) = cycles(10), cycles(200)
        assert live_after == live and resident_after < resident + 8 * MIB
        assert through("onnxruntime") > 200 * MIB
        """
    )


def test_the_programs_own_allocator_wins(sessions):
    result = sessions(
        """
        ours = onnxruntime.InferenceSession("model.onnx")
        kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
        memory = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT)
        onnxruntime.create_and_register_allocator(memory, None)
        options, before = onnxruntime.SessionOptions(), through("onnxruntime")
        options.add_session_config_entry("session.use_env_allocators", "1")
        assert run(onnxruntime.InferenceSession("model.onnx", options), 8) == 8
        assert through("onnxruntime") == before
        assert run(ours, 8) == 8 and not tenure.stats().frameworks["onnxruntime"].hooked
        """
    )
    assert result.stderr.count("warning") == 1
