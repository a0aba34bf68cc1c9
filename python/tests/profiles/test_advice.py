"""Each kind of advice is followed, and the kernel says whether it saved what it promised.

A program is run twice: with the first and with the second of each pair «before»«after».
"""

import json
import re
import textwrap

import pytest

BLOCKS = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(64, 512), nn.Linear(512, 64)
    def forward(self, x):
        return x + self.down(torch.tanh(self.up(x)))
"""

# The kind, what its text must have, and the program.
CASES = {
    "losses": (
        "kept_graph",
        "at job.py:8: `losses`",
        """
        model = nn.Sequential(*[nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(30)])
        losses = []
        for step in range(900):
            loss = model(torch.ones(2, 4)).sum()
            loss.backward()
            model.zero_grad()
            losses.append(«loss»«loss.item()»)
        """,
    ),
    "a sum in a function that validation shares": (
        "kept_graph",
        "`meter.total`",
        """
        class Meter:
            total = 0
            def add(self, input):
                self.total = self.total + «input»«input.detach()»
        def run(model, meter):
            meter.add(model(torch.ones(256, 64)).mean())
        model, meter = nn.Sequential(Block(), Block()), Meter()
        for step in range(80):
            run(model, meter)
        """,
    ),
    "outputs and their graphs": (
        "kept_graph",
        "`outputs`",
        """
        model, outputs = nn.Sequential(Block(), nn.Linear(64, 512)), []
        for step in range(80):
            outputs.append(model(torch.ones(256, 64))«»«.detach()»)
        """,
    ),
    "a layer's running mean": (
        "kept_graph",
        "`model.*.mean`",
        """
        class Centre(nn.Module):
            mean = 0
            def forward(self, x):
                self.mean = 0.9 * self.mean + x.mean(0)«»«.detach()»
                return x
        model = nn.Sequential(*[layer for _ in range(6) for layer in (nn.Linear(4, 4), Centre(), nn.Tanh())])
        for step in range(2500):
            model(torch.ones(2, 4)).sum().backward()
        """,
    ),
    "gradients' graphs": (
        "kept_graph",
        ".grad`",
        """
        model = Block()
        for step in range(60):
            model(torch.ones(256, 64)).square().mean().backward(create_graph=True)
            «pass»«model.zero_grad()»
        """,
    ),
    "a result in its own context": (
        "kept_graph",
        "ctx.save_for_backward",
        """
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                y = x * 2
                «ctx.y = y»«ctx.save_for_backward(y)»
                return y
        x = torch.ones(512, 512, requires_grad=True)
        for step in range(60):
            Double.apply(x)
        """,
    ),
    "a history": (
        "kept_results",
        '`history["rows"]` at job.py:4',
        """
        history = {"rows": []}
        for step in range(60):
            history["rows"].append(np.ones(MIB, "u1"))
            «pass»«history["rows"].clear()»
        """,
    ),
    "a cached method": (
        "kept_results",
        "the cache at job.py:5",
        """
        class Recording:
            def __init__(self):
                self.samples = np.ones(MIB, "u1")
            @functools.lru_cache(«None»«1»)
            def mean(self):
                return (self.samples * 2).mean()
        for step in range(60):
            Recording().mean()
        """,
    ),
    "exceptions": (
        "kept_results",
        "__traceback__",
        """
        def parse():
            data = np.ones(MIB, "u1")
            raise ValueError
        errors = []
        for step in range(60):
            try:
                parse()
            except ValueError as error:
                errors.append(«error»«str(error)»)
        """,
    ),
    "views": (
        "small_view",
        "`firsts`",
        """
        firsts, untouched = [], np.zeros(4000 * MIB, "u1")
        for step in range(60):
            firsts.append(torch.ones(64, 4096)[:, 0]«»«.clone()»)
        """,
    ),
    "one view": (
        "small_view",
        "`head`",
        """
        head = np.ones((60, MIB), "u1")[:1]«»«.copy()»
        other = np.ones(80 * MIB, "u1")
        print(head.sum(), other.sum(), file=io.StringIO())
        """,
    ),
    "cycles": (
        "reference_cycle",
        "job.py:4",
        """
        class Batch:
            def __init__(self):
                self.rows = np.ones(MIB, "u1")
                self.size = «lambda: len(self.rows)»«len(self.rows)»
        gc.collect()
        for step in range(180):
            Batch()
            if step % 60 == 59:
                gc.collect(1)
        """,
    ),
    "a variable that is done with": (
        "unused_variable",
        "`del raw` after the statement at job.py:3",
        """
        raw = np.ones(60 * MIB, "u1")
        sample = raw[::64].copy()
        «pass»«del raw»
        wide = np.tile(sample, 100)
        with tenure.profile(): pass  # Its end is a look at the variables.
        """,
    ),
    "evaluation": (
        "unused_gradients",
        "job.py:4 under torch.no_grad()",
        """
        model = nn.Sequential(*[Block() for _ in range(12)])
        for step in range(3):
            with «contextlib.nullcontext()»«torch.no_grad()»: model(torch.ones(4096, 64)).sum().item()
        """,
    ),
    "batch": (
        "smaller_batch",
        "by 2",
        """
        model, parts = nn.Sequential(*[Block() for _ in range(12)]), «1»«2»
        for step in range(2):
            for part in range(parts):
                model(torch.ones(4096 // parts, 64)).sum().backward()
            model.zero_grad()
        """,
    ),
    "checkpoints": (
        "checkpointing",
        "each module in `model`",
        """
        model = nn.ModuleList([Block() for _ in range(12)])
        for step in range(2):
            x = torch.ones(4096, 64)
            for block in model:
                x = «block(x)»«checkpoint(block, x, use_reentrant=False)»
            x.sum().backward()
        """,
    ),
    "segments": (
        "checkpointing",
        "`model` in 6 segments",
        """
        model = nn.Sequential(*[nn.Tanh() for _ in range(36)])
        for step in range(2):
            x = torch.ones(MIB, requires_grad=True)
            «model(x)»«checkpoint_sequential(model, 6, x, use_reentrant=False)».sum().backward()
        """,
    ),
    "optimiser": (
        "leaner_optimizer",
        "keeps 96.0 MiB",
        """
        model = nn.Sequential(*[nn.Linear(1024, 1024, bias=False) for _ in range(12)])
        optimizer = torch.optim.«AdamW»«Adafactor»(model.parameters())
        for step in range(2):
            model(torch.ones(2, 1024)).sum().backward()
            optimizer.step(), optimizer.zero_grad()
        """,
    ),
    "batch and optimiser": (
        "smaller_batch_and_leaner_optimizer",
        "Divide the batch by",
        """
        ram = MIB
        model = nn.Sequential(*[nn.Sequential(nn.Linear(512, 512), nn.Tanh()) for _ in range(24)])
        optimizer, parts = torch.optim.«AdamW»«SGD»(model.parameters()), «1»«8»
        for step in range(2):
            for part in range(parts):
                model(torch.ones(2048 // parts, 512)).sum().backward()
            optimizer.step(), optimizer.zero_grad()
        """,
    ),
}

# Importing PyTorch takes longer than most programs, so each runs in a fork of one interpreter.
RUNNER = """
import contextlib, functools, gc, io, json, numpy as np, torch, warnings
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
warnings.simplefilter("ignore")
layer = nn.Linear(64, 512)
checkpoint(layer, torch.ones(4096, 64), use_reentrant=False).sum().backward()
torch.optim.AdamW(layer.parameters()).step()
os.mkdir("site-packages")
with open("site-packages/blocks.py", "w") as file:
    file.write("import torch; from torch import nn" + {blocks!r})
sys.path.append("site-packages")
from blocks import Block

def run(source):
    with open("job.py", "w") as file:
        file.write(source)
    gc.freeze()
    with tenure.profile("job.profile"):
        exec(compile(source, "job.py", "exec"), globals())
    peak = rss("VmHWM") - rss("RssFile")
    report = tenure.report("job.profile", ram=globals().get("ram"))
    print(json.dumps([peak, report.advice]), flush=True)

for source in json.load(open("programs.json")):
    if not (child := os.fork()):
        run(source), os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def versions(source):
    return [re.sub("«(.*?)»«(.*?)»", side, textwrap.dedent(source)) for side in (r"\1", r"\2")]


def test_advice_saves_what_it_promises(program, tmp_path):
    sources = [version for *_, source in CASES.values() for version in versions(source)]
    (tmp_path / "programs.json").write_text(json.dumps(sources))
    runs = map(json.loads, program(RUNNER.format(blocks=BLOCKS)).stdout.splitlines())
    faults = {}
    for name, (kind, words, _) in CASES.items():
        (before, advice), (after, _) = next(runs), next(runs)
        promised = [it["saved_bytes"] for it in advice if it["kind"] == kind and words in it["text"]]
        print(f"{name}: promised {promised}, saved {before - after}")
        if promised != [pytest.approx(before - after, rel=0.2)]:
            faults[name] = before - after, [(it["saved_bytes"], it["text"]) for it in advice]
        assert [it["saved_bytes"] for it in advice] == sorted(
            (it["saved_bytes"] for it in advice), reverse=True
        )
    assert not faults, json.dumps(faults, indent=1)
