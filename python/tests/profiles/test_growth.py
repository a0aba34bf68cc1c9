"""What is a leak and what is not. A line that ends with `# leak` must be the first one reported."""

import json
import textwrap

import pytest

NUMPY = {
    "a history": """
        history, weights = [], np.ones((256, 256))
        for step in range(40):
            batch = rng.random((64, 256))
            history.append(batch @ weights)  # leak
        """,
    "nothing but the leak": """
        kept = []
        for step in range(30):
            kept.append(np.ones(50_000))  # leak
        """,
    "freed when its function returns": """
        def main():
            seen = {}
            for step in range(40):
                image = rng.random((300, 300))
                seen[step] = image[::2].copy()  # leak
        main()
        """,
    "slow, under large blocks of varying size": """
        model, kept = np.ones(8_000_000), []
        for step in range(150):
            noise = np.ones(rng.integers(1000, 2_000_000))
            kept.append(np.zeros(1000))  # leak
        """,
    "many tiny arrays": """
        kept = []
        for step in range(20_000):
            x = np.ones(16)
            kept.append(x + 1)  # leak
        """,
    "one array that is replaced by a longer one": """
        log = np.empty((0, 2000))
        for step in range(60):
            row = rng.random((1, 2000))
            log = np.concatenate([log, row])  # leak
        """,
    "two columns that are replaced by longer ones": """
        columns = [np.empty(0), np.empty(0)]
        for step in range(60):
            rows = rng.random(4000)
            columns = list(map(lambda it: np.concatenate([it, rows]), columns))  # leak
        """,
    "one array that is resized": """
        log = np.empty(0)
        for step in range(60):
            row = rng.random(4000)
            log.resize(log.size + row.size, refcheck=False)  # leak
        """,
    "now and then": """
        kept = []
        for step in range(200):
            x = rng.random(20_000)  # leak
            if step % 7 == 0:
                kept.append(x)
        """,
    "it starts late": """
        kept = []
        for step in range(100):
            x = rng.random(20_000)
            if step > 60:
                kept.append(x * 2)  # leak
        """,
    "a summary follows": """
        kept = []
        for step in range(50):
            x = rng.random(20_000)
            kept.append(x * 2)  # leak
        np.stack(kept).std(0).mean()
        """,
    "beside a bounded cache": """
        recent, kept = collections.deque(maxlen=20), []
        for step in range(80):
            recent.append(rng.random(200_000))
            kept.append(recent[-1][:5000].copy())  # leak
        """,
    "a bounded queue": """
        recent = collections.deque(maxlen=32)
        for step in range(100):
            recent.append(rng.random(rng.integers(20_000, 60_000)))
        """,
    "a bounded queue that fills late": """
        recent = collections.deque(maxlen=90)
        for step in range(100):
            x = rng.random(20_000)
            recent.append(x * 2)
        """,
    "an LRU cache": """
        load = functools.lru_cache(40)(lambda key: np.ones(30_000))
        for step in range(300):
            x = load(int(rng.integers(100))) * 2
        """,
    "a cache of all of a few keys": """
        load = functools.cache(lambda key: np.ones(30_000))
        for step in range(300):
            x = load(int(rng.integers(50))) * 2
        """,
    "weights, then steps": """
        layers = []
        for _ in range(24):
            noise = rng.standard_normal((200, 200))
            layers.append((noise * 0.02).astype("f4"))
        for step in range(10):
            x = np.ones((4, 200), "f4")
            for layer in layers:
                x = np.tanh(x @ layer)
        """,
    "data, then one computation": """
        frames = []
        for _ in range(200):
            frames.append(np.ones(10_000))
        np.stack(frames).sum()
        """,
    "one list": "chunks = [np.ones(100_000) for _ in range(50)]",
    "an object being built": """
        class Model:
            def __init__(self):
                self.layers = []
                for _ in range(30):
                    noise = rng.random(50_000)
                    self.layers.append(noise - 0.5)
        model = Model()
        """,
    "emptied in each epoch": """
        for epoch in range(3):
            outputs = []
            for step in range(30):
                x = rng.random(20_000)
                outputs.append(x * 2)
        """,
    "temporaries that grow": """
        for step in range(1, 50):
            np.ones(step * 10_000).sum()
        """,
    "sizes that vary": """
        for step in range(12):
            a = np.ones(rng.integers(1, 500_000))
            b = np.ones(rng.integers(1, 500_000))
        """,
    "a list of losses": """
        losses = []
        for step in range(500):
            losses.append(rng.random(50_000).mean(keepdims=True))
        """,
    "marked steps": """
        table, kept = [], []
        for _ in range(400):
            x = rng.random(10_000)
            table.append(x * 2)
        for step in range(10):
            kept.append(np.ones(100_000))  # leak
            tenure.step()
        """,
}

TORCH = {
    "outputs with their graphs": """
        model, outputs = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1)), []
        for step in range(30):
            outputs.append(model(torch.randn(128, 64)))  # leak
        """,
    "training, then a longer evaluation": """
        model, kept = nn.Linear(256, 256), []
        for step in range(20):
            scores = model(torch.randn(64, 256))
            scores.sum().backward()
            kept.append(scores.detach().clone())  # leak
        for step in range(200):
            model(torch.randn(64, 256))
        """,
    "a model for each step": """
        best = []
        for step in range(12):
            model = nn.Linear(256, 256)  # leak
            model(torch.randn(8, 256)).sum()
            best.append(model)
        """,
    "a deep model and nothing else": """
        layers = []
        for _ in range(40):
            layers.append(nn.Linear(256, 256))
        """,
    "a deep model and one step": """
        model = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 2, 256, batch_first=True), 12)
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.randn(4, 32, 64)).sum().backward()
        optimizer.step()
        """,
    "one pass through a list of weights": """
        weights = [torch.randn(128, 128, requires_grad=True) for _ in range(40)]
        x = torch.randn(128, 128)
        for weight in weights:
            x = torch.tanh(x @ weight)
        x.sum().backward()
        """,
    "gradients that accumulate": """
        model = nn.Sequential(*[nn.Linear(128, 128) for _ in range(12)])
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(24):
            model(torch.randn(int(rng.integers(8, 200)), 128)).sum().backward()
            if step % 4 == 3:
                optimizer.step(), optimizer.zero_grad()
        """,
}

# One interpreter runs them all, since importing PyTorch takes longer than any of them.
RUNNER = """
import collections, functools, json, numpy as np, tenure
{imports}
found = {{}}
for index, (name, source) in enumerate(json.load(open("programs.json")).items()):
    with open(f"{{index}}.py", "w") as file:
        file.write(source)
    variables = globals() | {{"rng": np.random.default_rng(0)}}
    with tenure.profile() as profile:
        exec(compile(source, f"{{index}}.py", "exec"), variables)
    lines = [leak["source"] for leak in profile.report().leaks[:1]]
    found[name] = [line.partition("  # ")[2] or line for line in lines]
print(json.dumps(found))
"""


@pytest.mark.parametrize(
    ("programs", "imports"),
    [(NUMPY, ""), (TORCH, "import torch; from torch import nn")],
    ids=["numpy", "torch"],
)
def test_only_leaks_are_reported(python, tmp_path, programs, imports):
    sources = {name: textwrap.dedent(source) for name, source in programs.items()}
    (tmp_path / "programs.json").write_text(json.dumps(sources))
    found = json.loads(python("-c", RUNNER.format(imports=imports)).stdout)
    assert found == {name: ["leak"] * ("# leak" in source) for name, source in programs.items()}


def test_a_leak_has_its_size_and_its_rate(profiled):
    job = profiled("""
        import numpy as np, tenure
        kept = []
        for step in range(50):
            kept.append(np.empty(100_000, "u1"))  # leak
            tenure.step()
        """)
    assert [(leak["bytes"], leak["bytes_per_step"]) for leak in job["leaks"]] == [(5_000_000, 100_000)]
