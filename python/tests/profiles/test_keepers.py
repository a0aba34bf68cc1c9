"""A leak names the variable that keeps it, and memory is charged to no line that did not ask for it."""

import json
import textwrap

import pytest

MIB = 1 << 20

# The first path, and a program in which the statement that stores there is marked.
KEEPERS = {
    "service.history": """
        class Service:
            def __init__(self):
                self.history = []
            def handle(self, input):
                result = input * 2
                self.history.append({"result": result})  # store
        service = Service()
        for step in range(40):
            service.handle(np.ones(50_000))
        """,
    "remember.<seen>": """
        def make():
            seen = {}
            def remember(key, value):
                seen[key] = value  # store
            return remember
        remember = make()
        for step in range(40):
            remember(step, np.ones(50_000))
        """,
    "collect.<into>": """
        def collect(row, into=[]):
            into.append(row)  # store
        for step in range(40):
            collect(np.ones(50_000))
        """,
    "Job.everyone": """
        class Job:
            everyone = []
            def run(self):
                self.rows = np.ones(50_000)
                Job.everyone.append(self)  # store
        for step in range(40):
            Job().run()
        """,
    "recent": """
        recent = []
        class Handler:
            def __init__(self): recent.append(np.ones(40_000)[:8])  # store
        for _ in range(100): Handler()
        """,
    "replies": """
        replies = {}
        for step in range(2000):
            reply = str(step) * 4000
            replies.setdefault(  # store
                f"postgres://user:swordfish@host/{step // 1000}", []
            ).append(reply)
        """,
    "store.frames": """
        class Store:
            frames = None
        store = Store()
        store.frames = {}
        for step in range(60):
            count, frame = step, pyarrow.allocate_buffer(1 << 20, pyarrow.system_memory_pool())
            store.frames[step] = frame  # store
        """,
    "outputs": """
        model, outputs = nn.Linear(1024, 1024), []
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(12):
            scores = model(torch.ones(256, 1024)); scores.sum().backward(); optimizer.step()
            outputs.append(scores.detach())  # store
        """,
    "Images().cache": """
        class Images:
            def __init__(self):
                self.cache = {}
            def __len__(self):
                return 40
            def __getitem__(self, index):
                self.cache[index] = np.ones(50_000)  # store
                return index
        sum(map(int, torch.utils.data.DataLoader(Images(), num_workers=1)))
        """,
    "features": """
        model, features = nn.Sequential(*[nn.Linear(256, 256) for _ in range(6)]), []
        for step in range(40):
            with torch.no_grad():
                features.append(model[:4](torch.ones(256, 256)))  # store
        """,
    "labels": """
        labels = []
        for batch in torch.utils.data.DataLoader(torch.ones(160, 65536), batch_size=4, num_workers=1):
            labels.append(batch[:, 0])  # store
            time.sleep(0.02)
        """,
}

RUNNER = """
import json, time, numpy as np, pyarrow, torch
from torch import nn
for index, source in enumerate(json.load(open("programs.json"))):
    with open(f"{index}.py", "w") as file:
        file.write(source)
    before = set(globals())
    with tenure.profile() as profile:
        exec(compile(source, f"{index}.py", "exec"))
    print(json.dumps(profile.report().to_dict()))
    for variable in set(globals()) - before - {"before", "profile"}:
        del globals()[variable]
"""


def test_a_leak_names_its_keeper_and_the_statement_that_stores(program, tmp_path):
    sources = [textwrap.dedent(source) for source in KEEPERS.values()]
    (tmp_path / "programs.json").write_text(json.dumps(sources))
    reports = dict(zip(KEEPERS, map(json.loads, program(RUNNER).stdout.splitlines()), strict=True))
    assert {path: report for path, report in reports.items() if not report["leaks"]} == {}
    leaks = [report["leaks"][0] for report in reports.values()]
    assert [leak["held_by"] for leak in leaks] == [[path] for path in KEEPERS]
    stores = [
        source.splitlines()[leak["stored_at"]["line"] - 1]
        for source, leak in zip(sources, leaks, strict=True)
    ]
    assert [store for store in stores if not store.endswith("# store")] == []
    assert [leak["bytes"] / MIB for leak in leaks[-2:]] == pytest.approx([10, 40], rel=0.05)


def test_a_leak_that_starts_late_has_its_own_rate(profiled):
    job = profiled("""
        import numpy as np, tenure
        kept = []
        for step in range(200):
            work = np.empty(1 << 20, "u1")
            if step >= 150:
                kept.append(work)
            tenure.step()
        """)
    assert job["leaks"][0]["bytes_per_step"] == pytest.approx(MIB, rel=0.15)


def test_a_pile_that_only_a_package_keeps_blames_no_variable(profiled, command, tmp_path):
    """The package is installed as by `pip install --target`."""
    (tmp_path / "vendor/plots-1.dist-info").mkdir(parents=True)
    (tmp_path / "vendor/plots-1.dist-info/RECORD").write_text("plots.py,,\n")
    (tmp_path / "vendor/plots.py").write_text(
        "import numpy\nall = []\ndef figure():\n    all.append([numpy.ones(1 << 20)])\n    return all[-1]"
    )
    source = """
        import plots, time
        for step in range(20):
            figure = plots.figure()  # made
            time.sleep(0.02)
        """
    job = profiled(source, env={"PYTHONPATH": str(tmp_path / "vendor")})
    assert (job.marks(job["leaks"]), job["leaks"][0]["held_by"]) == (["made"], [])
    assert job["verdict"].startswith("Close or free what job.py:4 makes")


def test_growth_that_is_no_leak_is_not_called_nothing(profiled, command):
    profiled("""
        import time, numpy as np
        chunks = [np.ones(1 << 20, "u1") for _ in range(60) if not time.sleep(0.03)]
        """)
    text = command("report", "job.profile").stdout
    assert ("Memory rose steadily" in text, "Nothing grows" in text) == (True, False)


def test_statements_are_whole_and_files_of_one_name_are_told_apart(profiled, tmp_path):
    for folder in ("encoder", "decoder"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model.py").write_text(
            "import numpy\nkept = []\ndef run(size):\n  kept.append(\n    numpy.ones(size),  # why\n  )"
        )
    job = profiled("""
        import encoder.model, decoder.model
        for step in range(30):
            encoder.model.run(200_000), decoder.model.run(100_000)
        """)
    assert job["leaks"][0]["source"] == "kept.append(numpy.ones(size),)"
    assert "`encoder.model.kept` at encoder/model.py:4" in job["verdict"]


def test_a_training_jobs_peak_is_split_by_role(profiled):
    job = profiled("""
        import torch
        layers = [torch.nn.Linear(1024, 1024, bias=False) for _ in range(4)]
        model = torch.nn.Sequential(*[part for layer in layers for part in (layer, torch.nn.Tanh())])
        optimizer, data = torch.optim.AdamW(model.parameters()), torch.ones(4096, 1024)
        for step in range(3):
            model(data).sum().backward()
            optimizer.step(), optimizer.zero_grad(set_to_none=False)
        """)
    roles = {role: round(size / MIB) for role, size in job["roles"].items()}
    assert sum(job["roles"].values()) == job["peak_live_bytes"]
    assert roles.pop("activations") >= 64
    # One layer's new gradient is about to be added to its old one.
    assert roles == {"weights": 16, "gradients": 16 + 4, "optimizer": 32, "other": 16}


def test_weights_that_are_mapped_from_a_file_have_their_role(profiled):
    job = profiled("""
        import torch
        torch.save({"weight": torch.ones(1024, 1024)}, "weights.pt")
        model = torch.nn.Linear(1024, 1024, bias=False, device="meta")
        model.load_state_dict(torch.load("weights.pt", mmap=True), assign=True)
        model(torch.ones(2048, 1024)).sum().backward()
        """)
    assert job["roles"]["weights"] == 4 * MIB
