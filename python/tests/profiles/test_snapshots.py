"""PyTorch's CUDA snapshots, written here by Python's own `pickle`."""

import json
import os
import pickle
import random

import pytest

MIB = 1 << 20
NATIVE = {"filename": "??", "line": 0, "name": "c10::cuda::malloc"}
PACKAGE = {"filename": "/env/lib/python3.12/site-packages/torch/nn/linear.py", "line": 9, "name": "forward"}


def frames(line):
    return [NATIVE, PACKAGE, {"filename": "/home/é/train.py", "line": line, "name": "main"}]


def simulate(seed, lost):
    """A snapshot whose ring has lost its first events, and the lines at the highest point of the rest."""
    generator, live, events, states = random.Random(seed), {}, [], []
    for time in range(3000):
        states.append(dict(live))
        if live and generator.random() < 0.48:
            address = generator.choice(list(live))
            size, line = live.pop(address)[:2]
            action = "free_completed"
        else:
            address = next(at for at in range(1 << 40, 1 << 41, 1 << 30) if at not in live)
            size, line, action = generator.randrange(1, 9 * MIB), generator.randrange(1, 6), "alloc"
            live[address] = (size, line, time)
        event = {"addr": address, "size": size, "stream": 0, "time_us": 10**15 + time, "frames": frames(line)}
        # A block is still live after its free has been requested.
        requested = [event | {"action": "free_requested"}] * (action != "alloc")
        events.append([*requested, event | {"action": action}])
    blocks = [
        {
            "address": at,
            "size": size + 511,
            "requested_size": size,
            "state": "active_allocated",
            "frames": frames(line),
        }
        for at, (size, line, _) in live.items()
    ]
    segment = {
        "device": 1,
        "total_size": 1 << 40,
        "stream": 0,
        "blocks": [*blocks, {"size": 7, "state": "inactive"}],
    }
    highest = max(reversed([*states[lost:], live]), key=lambda state: sum(it[0] for it in state.values()))
    lines = {}
    for address, (size, line, time) in highest.items():
        known = line if time >= lost or live.get(address) == (size, line, time) else None
        lines[known] = lines.get(known, 0) + size
    trace = [event for group in events[lost:] for event in group]
    return {"segments": [segment], "device_traces": [[], trace], "settings": {"x": (0.5, None, True)}}, lines


@pytest.mark.parametrize(("protocol", "lost"), [(2, 0), (3, 1000), (4, 2000), (5, 3000)])
def test_the_peak_is_that_of_a_simulation(command, tmp_path, protocol, lost):
    snapshot, lines = simulate(protocol, lost)
    (tmp_path / "s").write_bytes(pickle.dumps(snapshot, protocol))
    report = json.loads(command("report", "s", "--json").stdout)
    assert {line["line"]: line["bytes"] for line in report["peak"]} == lines
    assert {line["file"] for line in report["peak"]} <= {"/home/é/train.py", None}
    assert (report["place"], report["complete"]) == ("device 1", True)
    assert [hint["kind"] for hint in report["hints"]] == ["fragmentation"]
    assert json.loads(command("replay", "s", "--json").stdout)["peak_live_bytes"] == sum(lines.values())


def test_a_replay_puts_tenure_beside_pytorch(command, tmp_path):
    def event(action, address, size):
        return {"action": action, "addr": address, "size": size * MIB, "stream": 7, "frames": frames(size)}

    events = [
        *[event(action, 0, 100) for action in ("segment_alloc", "alloc", "free_completed")],
        *[event(action, 1 << 30, 120) for action in ("segment_alloc", "alloc", "free_completed")],
        event("segment_free", 0, 100),
        event("oom", 0, 999),
    ]
    snapshot = {"segments": [{"total_size": 120 * MIB, "blocks": []}], "device_traces": [events]}
    (tmp_path / "s.pickle").write_bytes(pickle.dumps(snapshot))
    report = json.loads(command("replay", "s.pickle", "--json").stdout)
    assert (report["backend"], report["pytorch_reserved_bytes"]) == ("simulated", 220 * MIB)
    assert 120 * MIB <= report["peak_reserved_bytes"] <= 140 * MIB
    assert "220.0 MiB" in command("replay", "s.pickle").stdout
    assert "does not fit" in command("replay", "s.pickle", "--limit=110MiB", status=1).stderr
    assert "999.0 MiB was refused to /home/é/train.py:999" in command("report", "s.pickle").stdout


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def repeated():
    return {"segments": [{"blocks": [{"state": "inactive"}] * 100_000}] * 100_000}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *[(pickle.dumps({"segments": [Payload()]}, protocol), "posix.mkdir") for protocol in (2, 5)],
        (pickle.dumps(Payload(), 0), "posix.mkdir"),
        (pickle.dumps({"weights": [1, 2]}), "not a PyTorch CUDA snapshot"),
        (
            pickle.dumps({"segments": [], "device_traces": [[{"action": "alloc", "size": -1}]]}),
            "no valid size",
        ),
        (pickle.dumps({"segments": [{}]})[:-3], "cut short"),
        (b"\x80\x06}.", "newer"),
        (b"\x80\x04" + b"](" * 1_000_000, "nest at most"),
        (b"\x80\x04\x8d" + b"\xff" * 8, "text in a snapshot"),
        (pickle.dumps(repeated()), "repeats its own parts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_snapshot_is_refused_and_never_run(command, tmp_path, content, cause):
    (tmp_path / "s.pickle").write_bytes(content)
    for verb in "report", "replay":
        assert cause in command(verb, "s.pickle", status=2).stderr
    assert not (tmp_path / "ran").exists()
