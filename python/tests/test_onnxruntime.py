"""ONNX Runtime's sessions on the pool."""

import textwrap

import pytest

pytestmark = pytest.mark.usefixtures("model")

PRELUDE = """
import numpy, onnxruntime
def feed(rows):
    return {"x": numpy.ones(1, "f"), "shape": numpy.array([rows, 512])}
def run(session, rows, options=None):
    return session.run(None, feed(rows), options)[0] / 512 / 512
SHRINK = "memory.enable_memory_arena_shrinkage"
def shrinking(devices="cpu:0"):
    options = onnxruntime.RunOptions()
    options.add_run_config_entry(SHRINK, devices)
    return options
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


@pytest.mark.parametrize(
    "register",
    [
        "create_and_register_allocator(memory, None)",
        "create_and_register_allocator_v2('CPUExecutionProvider', memory, {}, None)",
    ],
)
def test_the_programs_own_allocator_wins(sessions, register):
    result = sessions(
        f"""
        ours = onnxruntime.InferenceSession("model.onnx")
        raised(TypeError, onnxruntime.create_and_register_allocator)
        assert tenure.stats().frameworks["onnxruntime"].hooked
        kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
        memory = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT)
        onnxruntime.{register}
        options, before = onnxruntime.SessionOptions(), through("onnxruntime")
        options.add_session_config_entry("session.use_env_allocators", "1")
        assert run(onnxruntime.InferenceSession("model.onnx", options), 8, shrinking()) == 8
        assert through("onnxruntime") == before
        assert run(ours, 8, shrinking()) == 8 and not tenure.stats().frameworks["onnxruntime"].hooked
        """
    )
    assert result.stderr.count("warning") == 1


def test_shrinkage_trims_the_pool_after_every_kind_of_run(sessions):
    result = sessions(
        """
        import queue
        session_options = onnxruntime.SessionOptions()
        session_options.intra_op_num_threads = 2
        session = onnxruntime.InferenceSession("model.onnx", session_options)
        inputs = feed(8192)
        values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in inputs.items()}
        def bound(options):
            binding = session.io_binding()
            for name, value in values.items():
                binding.bind_ortvalue_input(name, value)
            binding.bind_output("y")
            session.run_with_iobinding(binding, options)
        def in_background(options):
            errors = queue.Queue()
            session.run_async(None, inputs, lambda outputs, _, error: errors.put(error), None, options)
            assert errors.get() == ""
        def with_vectors(options):
            core = onnxruntime.capi._pybind_state
            feeds, fetches = core.OrtValueVector(), core.OrtValueVector()
            for value in values.values():
                feeds.push_back(value._get_c_value())
            cpu = core.OrtDevice(core.OrtDevice.cpu(), core.OrtDevice.default_memory(), 0)
            session.run_with_ortvaluevector(options, list(values), feeds, ["y"], fetches, [cpu])
        plain = lambda options: session.run(None, inputs, run_options=options)
        with_values = lambda options: session.run_with_ort_values(None, values, options)

        usual, options = onnxruntime.RunOptions(), shrinking()
        for kind in plain, with_values, bound, in_background, with_vectors:
            kind(usual)
            before = tenure.stats().reserved_bytes
            kind(options)
            assert tenure.stats().reserved_bytes < min(before, 12 * MIB), kind
        assert options.get_run_config_entry(SHRINK) == "cpu:0"
        """,
        env={"TENURE_DECAY": "off"},
    )
    assert result.stderr == ""


def test_shrinkage_of_other_arenas_is_the_runtimes_own(sessions):
    sessions(
        """
        older, older_options = onnxruntime.InferenceSession("model.onnx"), shrinking()
        tenure.install()
        ours = onnxruntime.InferenceSession("model.onnx")
        assert run(ours, 8, older_options) == run(older, 8, older_options) == 8
        assert "gpu:0" in raised(Exception, lambda: run(ours, 8, shrinking("cpu:0;gpu:0")))

        # The runtime refuses this, so the request has reached it.
        options = onnxruntime.SessionOptions()
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.use_env_allocators", "0")
        left_out = onnxruntime.InferenceSession("model.onnx", options)
        assert "arena based allocator" in raised(Exception, lambda: run(left_out, 8, shrinking()))
        """,
        plain=True,
    )


def test_other_memory_options_work(sessions):
    result = sessions(
        """
        attributes = {
            "enable_cpu_mem_arena": False,
            "enable_mem_pattern": False,
            "enable_mem_reuse": False,
            "enable_profiling": True,
            "execution_mode": onnxruntime.ExecutionMode.ORT_PARALLEL,
            "optimized_model_filepath": "optimised.onnx",
        }
        entries = ["session.use_device_allocator_for_initializers", "session.disable_prepacking"]
        for name in [*attributes, *entries]:
            options, before = onnxruntime.SessionOptions(), through("onnxruntime")
            options.log_severity_level = 3
            if name in entries:
                options.add_session_config_entry(name, "1")
            else:
                setattr(options, name, attributes[name])
            session = onnxruntime.InferenceSession("model.onnx", options)
            assert run(session, 2048) == 2048, name
            session.set_providers(["CPUExecutionProvider"])
            assert run(session, 2048, shrinking()) == 2048, name
            assert through("onnxruntime") - before >= 16 * MIB, name
        """
    )
    assert "tenure" not in result.stderr


def test_the_profiler_has_the_pools_figures(sessions):
    sessions(
        """
        import json
        options = onnxruntime.SessionOptions()
        options.enable_profiling = True
        session = onnxruntime.InferenceSession("model.onnx", options)
        run(session, 2048)
        events = json.load(open(session.end_profiling()))
        most = max(int(event["args"].get("mem_bytes_in_use", 0)) for event in events)
        assert 4 * MIB <= most <= tenure.stats().peak_live_bytes
        """
    )
