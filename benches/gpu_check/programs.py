"""Whole programs. Each is told whether kernels run, and returns what it computed."""

import json
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

import tenure
from gpu_check.isolation import Skip


def _is_hooked() -> bool:
    return "torch.cuda" in tenure.stats().frameworks


def _begin() -> None:
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)


def _end(result: Any) -> Any:
    assert not _is_hooked() or tenure.device_pool().stats().allocations > 0
    return result


def _replayed(**options: str) -> Any:
    """Two graphs follow a third in turns, so that their pool goes back to a checkpoint."""
    _begin()
    layers = [torch.nn.Linear(256, 256, device="cuda") for _ in range(3)]
    first = torch.compile(lambda x: layers[0](x).relu(), **options)
    others = [
        torch.compile(lambda x: layers[1](x).sin(), **options),
        torch.compile(lambda x: layers[2](x).cos(), **options),
    ]
    results = []
    with torch.no_grad():
        for step in range(8):
            torch.compiler.cudagraph_mark_step_begin()
            results.append(others[step // 4](first(torch.randn(64, 256, device="cuda"))).sum().item())
    trees = torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert trees.debug_checkpointing_counter > 0
    return _end(results)


def graph_trees(runs_kernels: bool) -> Any:
    """The memory management of `mode="reduce-overhead"`, without its compiler."""
    return _replayed(backend="cudagraphs")


def compiled(runs_kernels: bool) -> Any:
    if not runs_kernels:
        raise Skip("Triton needs a real device")
    return _replayed(mode="reduce-overhead")


def convolutions(runs_kernels: bool) -> Any:
    if not runs_kernels:
        raise Skip("cuDNN needs a real device")
    _begin()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    layer, images = torch.nn.Conv2d(32, 32, 3), torch.randn(16, 32, 64, 64)
    expected = layer(images)
    result = layer.cuda()(images.cuda())
    result.sum().backward()
    # The benchmark may choose another algorithm each time, so the CPU is the judge.
    torch.testing.assert_close(result.cpu(), expected, atol=1e-2, rtol=1e-2)
    return _end(None)


def transformers(runs_kernels: bool) -> Any:
    """`from_pretrained(device_map=...)`, `generate` and `Trainer`."""
    if not (find_spec("transformers") and find_spec("accelerate")):
        raise Skip("transformers or accelerate is not installed")
    library = import_module("transformers")
    _begin()
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    original = library.LlamaForCausalLM(library.LlamaConfig(vocab_size=512, **sizes))
    original.save_pretrained("model")
    for device_map in ("auto", "cuda:0"):
        model = library.AutoModelForCausalLM.from_pretrained("model", device_map=device_map)
        assert model.lm_head.weight.is_cuda
        assert model.lm_head.weight.cpu().equal(original.lm_head.weight)
    rows = torch.randint(3, 512, (8, 32))
    # It takes a kernel to see that the sequence is long enough.
    turns = iter(range(100 if runs_kernels else 3))
    tokens = rows
    with suppress(StopIteration):
        count = [lambda _, scores: (next(turns), scores)[1]]
        tokens = model.generate(rows[:2].cuda(), max_new_tokens=4, do_sample=False, logits_processor=count)
    settings = library.TrainingArguments(
        "out",
        max_steps=2,
        per_device_train_batch_size=2,
        save_strategy="no",
        report_to=[],
        skip_memory_metrics=False,
    )
    # More devices would mean `DataParallel`.
    settings._n_gpu = 1
    data = [{"input_ids": row, "labels": row} for row in rows]
    trained = library.Trainer(model=model, args=settings, train_dataset=data).train()
    assert trained.global_step == 2
    return _end([tokens.tolist(), trained.training_loss])


def distributed(runs_kernels: bool) -> Any:
    """DDP and FSDP over NCCL under `torchrun`, on two devices if there are two."""
    ranks = min(torch.cuda.device_count(), 2)
    worker = str(Path(__file__).with_name("worker.py"))
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launcher, *meeting, worker, json.dumps([_is_hooked(), runs_kernels])], check=True)
    reports = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(ranks)]
    assert all((report["pooled_bytes"] > 0) == _is_hooked() for report in reports)
    return [report["losses"] for report in reports]
