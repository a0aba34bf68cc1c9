"""`--target`: the whole arena, against the real interpreter."""

import faulthandler
import json
import os
import re
import struct
import subprocess
from xml.etree import ElementTree

import pytest
import tflite_zoo as zoo
from onnx_models import parse
from tenure_command import plan, refusal, run_plan, tenure, written
from tflite_micro import runtime
from tflite_models import PLAN_ENTRY, Graph, Model, outputs, plans

HOST = ("--target", "x86-64")
TARGETS = ["x86-64", "cortex-m4", "cortex-m55"]


def starts(content, arena_bytes):
    """Tried in a child process, since the interpreter may crash in an arena that is too small."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            faulthandler.disable()
            os.close(2)
            runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def check_arena(content, report):
    """The stated arena gives the outputs of a roomy one, and 1% or 32 bytes less is refused."""
    stated = report["ram_bytes"]
    assert report["unpriced"] == []
    assert not starts(content, stated - max(32, stated // 1600 * 16))
    assert outputs(content, stated) == outputs(content)


def ram(content, target):
    return plan(content, "--target", target)["ram_bytes"]


@pytest.mark.parametrize("kind", zoo.LAYERS)
def test_each_layer_runs_in_exactly_the_stated_arena(kind):
    for dtype in zoo.LAYERS[kind][0]:
        content = zoo.single_layer(kind, dtype)
        check_arena(content, plan(content, *HOST))


@pytest.mark.parametrize("seed", range(40))
def test_a_random_network_runs_in_the_stated_arena_and_a_plan_never_grows_it(seed):
    content = zoo.network(seed)
    before = plan(content, *HOST)
    check_arena(content, before)
    planned, after = written(content, "--embed", *HOST)
    check_arena(planned, after)
    assert after["ram_bytes"] <= before["ram_bytes"]
    assert outputs(planned) == outputs(content)


def test_a_plan_for_no_target_grows_the_arena_on_none():
    explanations = []
    for content in map(zoo.network, range(60)):
        planned, report = written(content, "--embed")
        explanations.append(report["embedded"]["explanation"])
        if report["embedded"]["changed"]:
            assert all(ram(planned, target) <= ram(content, target) for target in TARGETS)
    assert any("instead of" in explanation for explanation in explanations)
    assert any("CMSIS-NN's scratch" in explanation for explanation in explanations)


# For the seeds from 0, the least arenas on a Cortex-M4 and an M55. They were measured under QEMU, with
# TFLite Micro 90b983c and CMSIS-NN 99f736a built by GCC 12.2.
BOARDS = {
    ("CONV_2D", "int8"): [(848, 848), (3552, 3552), (1200, 1216), (1408, 1408), (928, 928)],
    ("CONV_2D", "int16"): [(960, 1056), (1376, 1488), (3296, 3328), (848, 896), (1536, 1584)],
    ("DEPTHWISE_CONV_2D", "int8"): [(3488, 3488), (1200, 5184), (2528, 2528), (944, 944), (848, 848)],
    ("FULLY_CONNECTED", "int8"): [(10784, 10784), (1296, 1360), (1920, 2288), (1968, 2032), (8464, 8832)],
    ("TRANSPOSE_CONV", "int8"): [(1856, 1888), (1424, 1424), (4912, 4944), (5520, 5520), (1040, 1040)],
    ("BATCH_MATMUL", "int8"): [(2368, 2400), (928, 960), (704, 736), (2608, 2640), (832, 912)],
    ("AVERAGE_POOL_2D", "int8"): [(816, 736), (2368, 2336), (656, 624), (656, 624), (656, 624)],
}


@pytest.mark.parametrize(("kind", "dtype"), BOARDS)
def test_the_cortex_targets_get_what_was_measured_on_them(kind, dtype):
    for seed, least in enumerate(BOARDS[kind, dtype]):
        assert tuple(ram(zoo.single_layer(kind, dtype, seed), target) for target in TARGETS[1:]) == least


def test_the_cortex_m55_is_priced_for_the_default_build_which_keeps_each_dense_layers_sums():
    """The layers are those of MLPerf Tiny's `ad01_int8`."""
    model, widths = Model(), [*[128] * 4, 8, *[128] * 4, 640]
    x = model.main.input([1, 640], "int8")
    for units in widths:
        x = model.main.dense(x, units)
    content = model.finish(x)
    assert ram(content, "cortex-m55") - ram(content, "cortex-m4") == 4 * sum(widths)


@pytest.fixture
def content():
    model = Model()
    x = model.main.window("CONV_2D", model.main.input([1, 16, 16, 3], "int8"), (3, 3), channels=8)
    x = model.main.window("DEPTHWISE_CONV_2D", x, (3, 3), (2, 2))
    y = model.main.add("RELU", [x], [model.main.like(x)])
    wide = model.main.window("CONV_2D", y, (1, 1), channels=64)
    return model.finish(model.main.add("RELU6", [wide], [model.main.like(wide)]))


def test_the_report_has_the_resolvers_lines(content):
    calls = ["AddConv2D()", "AddDepthwiseConv2D()", "AddRelu()", "AddRelu6()"]
    assert plan(content, *HOST)["resolver"] == calls
    lines = ["tflite::MicroMutableOpResolver<4> resolver;", *(f"resolver.{call};" for call in calls)]
    assert "\n".join(lines) in run_plan(content, *HOST).stdout


def test_an_unknown_operator_is_named_and_makes_the_figure_a_lower_bound(tmp_path):
    model = Model()
    x = model.main.input([1, 64])
    content = model.finish(model.main.add("Mine */", [x], [model.main.like(x)]))
    report = plan(content, *HOST, "--embed", tmp_path / "net.h")
    assert (report["unpriced"], report["resolver"]) == (["Mine */"], [])
    assert re.search(r'at least .*lower bound.*"Mine \*/"', run_plan(content, *HOST).stdout, re.DOTALL)
    assert "NET_LEAST_RAM_BYTES" in (tmp_path / "net.h").read_text()


@pytest.mark.parametrize(
    ("kind", "dtype", "weights"),
    [
        ("CONV_2D", "float32", "int8"),
        ("CONV_2D", "uint8", "uint8"),
        ("NEG", "float16", None),
        ("EXP", "int8", None),
    ],
)
def test_a_type_that_a_kernel_lacks_is_unpriced(kind, dtype, weights):
    model = Model()
    graph = model.main
    x = graph.input([1, 4, 4, 2], dtype)
    if weights:
        inputs = [x, graph.constant([[[[1, 2]]]] * 2, weights), graph.constant([0, 0])]
        y = graph.add(kind, inputs, [graph.like(x)], "Conv2D", strideH=1, strideW=1)
    else:
        y = graph.add(kind, [x], [graph.like(x)])
    content = model.finish(y)
    with pytest.raises(RuntimeError):
        outputs(content)
    report = plan(content, *HOST)
    assert report["unpriced"] == [kind]
    assert run_plan(content, "--capacity", "1MiB").returncode == 1


def test_with_a_target_the_capacity_is_that_of_the_whole_arena(content, tmp_path):
    whole, embed = ram(content, "cortex-m4"), ("--embed", tmp_path / "out.tflite")
    flags = ("--target", "cortex-m4", "--capacity")
    assert plan(content, *flags, whole)["fits"]
    tight = run_plan(content, *flags, whole - 1)
    assert tight.returncode == 1
    assert "with --embed it needs" in tight.stderr
    planned = plan(content, *flags, whole - 1, *embed)["ram_bytes"]
    assert planned == ram(embed[1].read_bytes(), "cortex-m4") < whole
    embed[1].unlink()
    assert run_plan(content, *flags, planned - 1, *embed).returncode == 1
    assert not embed[1].exists()


@pytest.mark.parametrize(("kind", "seed"), [("CONV_2D", 0), ("DEPTHWISE_CONV_2D", 1)])
def test_without_a_target_the_capacity_holds_on_every_one(kind, seed):
    content = zoo.single_layer(kind, "int8", seed)
    most = max(ram(content, target) for target in TARGETS)
    assert plan(content, "--capacity", most)["ram_bytes"] == most
    tight = run_plan(content, "--capacity", most - 1, "--json")
    assert (tight.returncode, json.loads(tight.stdout)["fits"]) == (1, False)
    assert f"needs {most} bytes on {['x86-64', 'cortex-m55'][seed]}" in tight.stderr


@pytest.mark.parametrize("flags", [(), HOST])
def test_a_lower_bound_never_passes_for_a_fit(flags):
    model = Model()
    x = model.main.input([1, 64])
    content = model.finish(model.main.add("Mine", [x], [model.main.like(x)]))
    result = run_plan(content, "--capacity", "1MiB", "--json", *flags)
    assert (result.returncode, json.loads(result.stdout)["fits"]) == (1, False)
    assert re.search('not known to fit.*"Mine"', result.stderr)


def test_without_a_target_the_header_does_not_pass_for_the_whole_arena(content):
    assert b"NOT the size of TFLite Micro's arena" in written(content, "--header")[0]
    assert f"OUT_RAM_BYTES {ram(content, 'x86-64')}u".encode() in written(content, "--header", *HOST)[0]


@pytest.mark.parametrize("flags", [(), HOST])
def test_a_model_that_does_not_fit_gets_its_peak_its_json_and_its_picture(content, flags, tmp_path):
    flags = ("--capacity", 1000, "--picture", tmp_path / "plan.svg", "-o", tmp_path / "plan.csv", *flags)
    result = run_plan(content, *flags)
    assert result.returncode == 1
    assert re.search("CONV_2D #3:\n.*1x8x8x64", result.stdout)
    report = json.loads(run_plan(content, "--json", *flags).stdout)
    assert (report["fits"], report["peak"]["operator"]) == (False, "CONV_2D #3")
    texts = {text.text for text in ElementTree.parse(tmp_path / "plan.svg").findall(".//{*}text")}
    assert texts >= {"CONV_2D #0", "DEPTHWISE_CONV_2D #1", "RELU #2", "CONV_2D #3", "RELU6 #4"}
    assert not (tmp_path / "plan.csv").exists()


def test_an_onnx_model_that_does_not_fit_gets_its_peak():
    result = run_plan(
        parse("g (float[64] x) => (y) { y = Concat<axis=0>(x, x) }"), "--capacity", 100, "--json"
    )
    assert (result.returncode, json.loads(result.stdout)["peak"]["operator"]) == (1, "Concat #0")


@pytest.mark.parametrize("name", ["int.c", "int.cc", "int.h", "int.HPP"])
def test_a_source_files_name_gets_an_aligned_array(content, name, tmp_path):
    report = plan(content, "--embed", tmp_path / name, *HOST)
    if is_header := "h" in name.lower():
        start = f'#include "{name}"\n#include "{name}"\n#define int_tflite_len sizeof int_tflite\n'
        start += "static const unsigned int int_ram_bytes = INT_RAM_BYTES;"
    else:
        start = "extern const unsigned char int_tflite[];\n"
        start += "extern const unsigned int int_tflite_len, int_ram_bytes;"
    (tmp_path / "main.c").write_text(f"""{start}
        #include <stdio.h>
        int main(void) {{
            printf("%u %d|", int_ram_bytes, (int)((size_t)int_tflite % 16));
            return fwrite(int_tflite, int_tflite_len, 1, stdout) != 1;
        }}""")
    compiler = ["cc", "-std=c11"] if name[-2] == "." else ["c++", "-std=c++11"]
    sources = ["main.c"] if is_header else ["main.c", name]
    subprocess.run(
        [*compiler, "-Wall", "-Wextra", "-pedantic", "-Werror", *sources], cwd=tmp_path, check=True
    )
    printed = subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout
    assert printed == f"{report['ram_bytes']} 0|".encode() + written(content, "--embed", *HOST)[0]


def test_an_array_never_replaces_the_model(content, tmp_path):
    (path := tmp_path / "model.cc").write_bytes(content)
    assert tenure("plan", path, "--embed", path).returncode == 2
    assert path.read_bytes() == content


def test_options_that_contradict_the_target_are_refused(content):
    assert "wrong results" in refusal(content, "--target", "cortex-m55", "--kernels", "reference")
    assert "cortex-m4" in refusal(content, "--target", "m4")


def test_another_signature_is_planned_too():
    model = Model()
    other = Graph(model)
    other.table.outputs = [other.add("NEG", [other.input([16000])], [other.tensor([16000])])]
    content = model.finish(model.main.add("NEG", [model.main.input([16])], [model.main.tensor([16])]))
    check_arena(content, plan(content, *HOST))
    planned, report = written(content, "--embed", *HOST)
    assert report["arena_bytes"] == 64000
    check_arena(planned, report)


def test_a_plan_that_needs_a_rule_that_is_off_is_taken_out(content):
    planned = written(content, "--embed")[0]
    assert "needs a rule that is off" in plan(planned, "--without", "in-place")["warnings"][0]
    safe = written(planned, "--embed", "--without", "in-place")[0]
    assert set(plans(safe)[0]) == {-1}
    assert outputs(safe) == outputs(content)


def test_a_compiled_model_is_reported_with_its_own_plan():
    model = Model()
    x, room, y = model.main.input([100]), model.main.tensor([1000]), model.main.tensor([10])
    model.main.add("ethos-u", [room, x], [y])
    model.add_metadata(PLAN_ENTRY, struct.pack("<6i", 0, 1, 3, 1600, 0, 1600))
    report = plan(model.finish(y), "--capacity", 5000)
    assert [tensor["offset"] for tensor in report["tensors"]] == [1600, 0, 1600]
    assert report["arena_bytes"] == report["peak"]["bytes"] == 4000
