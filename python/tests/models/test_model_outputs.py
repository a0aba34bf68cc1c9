"""The summary and the files that `tenure plan` writes for a model."""

import csv
import os
import subprocess
from xml.etree import ElementTree

import onnx
import onnx_networks
import pytest
from tenure_command import plan, run_plan, tenure
from tflite_models import Model, outputs, plans

NAMES = ['a "quoted", name', "</title><script>&", "*/ ??/ \\\n#error", "größe\t1", "twice", "twice", ""]


@pytest.fixture
def content():
    model = Model()
    x = model.main.input([1, 8, 8, 4], name=NAMES[0])
    for index, name in enumerate(NAMES[1:]):
        x = (
            model.main.window("MAX_POOL_2D", x, (2, 2))
            if index % 2
            else model.main.add("NEG", [x], [model.main.like(x)])
        )
        model.main.table.tensors[x].name = name
    return model.finish(x)


def test_the_csv_passes_verify_and_keeps_the_names(content, tmp_path):
    report = plan(content, "-o", tmp_path / "plan.csv", "--kernels", "reference")
    assert tenure("verify", tmp_path / "plan.csv").returncode == 0
    with open(tmp_path / "plan.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == [*NAMES[:5], "twice#5", "#6"]
    assert [int(row["offset"]) for row in rows] == [tensor["offset"] for tensor in report["tensors"]]


def test_the_header_compiles_to_the_same_names_and_offsets(content, tmp_path):
    report = plan(content, "--header", tmp_path / "3 nets.h", "--kernels", "reference")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "3 nets.h"
        int main(void) {
            const struct model_3_nets_tensor *tensor = model_3_nets_tensors;
            printf("%u %u|", MODEL_3_NETS_ARENA_BYTES, MODEL_3_NETS_TENSOR_COUNT);
            for (; tensor->name; tensor++) printf("%s %d %zu|", tensor->name, tensor->index, tensor->offset);
        }""")
    subprocess.run(
        ["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c"], cwd=tmp_path, check=True
    )
    printed = subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout.decode()
    rows = [
        f"{name} {index} {it['offset']}|"
        for index, (name, it) in enumerate(zip(NAMES, report["tensors"], strict=True))
    ]
    assert printed == f"{report['arena_bytes']} {len(NAMES)}|" + "".join(rows)


def test_the_picture_has_the_names_as_text(content, tmp_path):
    plan(content, "--picture", tmp_path / "plan.svg")
    titles = [title.text for title in ElementTree.parse(tmp_path / "plan.svg").findall(".//{*}title")]
    assert all(any(title.startswith(name) for title in titles) for name in NAMES)


def test_the_summary_has_each_stage_the_peak_and_what_is_left_out(content):
    summary = run_plan(content, "--kernels", "reference").stdout
    for words in [
        "without reuse",
        "with packing",
        "with in-place",
        "with overlap",
        "NEG #0",
        "1x8x8x4",
        "scratch",
    ]:
        assert words in summary


def test_the_input_may_be_the_output_but_is_never_damaged(content, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(content)
    for flags in [("-o", path), ("--header", path), ("--picture", path), ("--embed", path, "--align", "4")]:
        assert tenure("plan", path, *flags).returncode == 2
        assert path.read_bytes() == content
    assert tenure("plan", path, "--embed", path, "--kernels", "reference").returncode == 0
    assert len(plans(path.read_bytes())) == 1
    assert outputs(path.read_bytes()) == outputs(content)


def test_external_weights_are_inputs_and_their_copies_are_outputs(tmp_path):
    path, weights, elsewhere = tmp_path / "m.onnx", tmp_path / "m.onnx.data", tmp_path / "elsewhere"
    onnx.save(onnx_networks.images(2), path, save_as_external_data=True, location=weights.name)
    (tmp_path / "twin").hardlink_to(weights)
    # It begins as a protocol buffer may.
    (tmp_path / "job.py").write_text("BATCH = 32\n")
    elsewhere.mkdir()
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    fit = ["fit", path, "--ram=1GiB"]
    for words, cause in [
        (["plan", path, "-o", weights], "would destroy the input"),
        (["plan", path, "--ordered-model", weights], "would destroy the input"),
        ([*fit, "-o", tmp_path / "twin"], "would destroy the input"),
        ([*fit, "--picture", weights], "would destroy the input"),
        ([*fit, "-o", tmp_path / "job.py"], "not an ONNX model"),
        ([*fit, "-o", elsewhere / "m.onnx", "--picture", elsewhere / weights.name], "another output"),
    ]:
        result = tenure(*words)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


@pytest.mark.parametrize("command", ["plan --steps=0 --ordered-model", "fit --ram=1GiB -o"])
def test_a_written_model_gets_its_own_weights(command, tmp_path):
    verb, *flags = command.split()
    for seed, folder in enumerate(["ours", "other", "pipe", "empty"]):
        (tmp_path / folder).mkdir()
        if seed < 2:
            model = onnx_networks.images(seed)
            onnx.save(model, tmp_path / folder / "m.onnx", save_as_external_data=True, location="weights")
    os.mkfifo(tmp_path / "pipe/weights")
    (tmp_path / "ours/weights").chmod(0o600)
    words = [verb, tmp_path / "ours/m.onnx", "--dim=batch=1", "--dim=height=32", "--dim=width=32", *flags]
    for folder in "other", "pipe":
        result = tenure(*words, tmp_path / folder / "out.onnx")
        assert (result.returncode, "holds something else" in result.stderr) == (2, True)
    assert tenure(*words, tmp_path / "empty/out.onnx").returncode == 0
    assert (tmp_path / "empty/weights").read_bytes() == (tmp_path / "ours/weights").read_bytes()
    assert (tmp_path / "empty/weights").stat().st_mode & 0o777 == 0o600
