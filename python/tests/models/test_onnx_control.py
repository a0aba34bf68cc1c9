"""Branches, loops and sequences, and the flags that settle what only a run decides."""

import re
import shlex

import numpy as np
import pytest
from fitting import fit
from onnx_models import check, parse
from tenure_command import by_name, plan, refusal


def proposed(message, start="Give the largest with: "):
    return shlex.split(message.split(start)[1].split(";")[0])


RATES = """g (float[n] x, int64 rate) => (y)
    <int64 wide = {16000}, int64[2] a = {2, 8}, int64[2] b = {2, 4}> {
    is_wide = Equal(rate, wide)
    [choice] y = If(is_wide) <
        then_branch = t () => (p) { p = Reshape(x, a) }, else_branch = e () => (q) { q = Reshape(x, b) }> }"""


@pytest.mark.parametrize(("n", "rate", "other"), [(16, 16000, "else_branch"), (8, 8000, "then_branch")])
def test_a_branch_that_suits_other_shapes_is_left_out(n, rate, other):
    feeds = {"rate": rate}
    report = check(parse(RATES), feeds=feeds, n=n)
    assert f'leaves out the {other} of If "choice"' in report["warnings"][0]
    assert report["warnings"][0].endswith("--value rate=N")
    assert len(report["subgraphs"]) == 1
    assert not check(parse(RATES), f"--value=rate={rate}", feeds=feeds, n=n)["warnings"]


def test_a_branch_that_must_run_must_suit_the_shapes():
    assert "cannot reshape [16] to [2, 4]" in refusal(parse(RATES), "--dim=n=16", "--value=rate=8000")
    assert "cannot reshape [5]" in refusal(parse(RATES), "--dim=n=5")
    assert '"ghost"' in refusal(parse(RATES.replace("x, b)", "ghost, b)")), "--dim=n=16")


MERGED = """g (float[1,16] x, float[5,16] old, bool[1] cached) => (new) {
    new = If(cached) <
        then_branch = t () => (new) { new = Concat<axis = 0>(old, x) },
        else_branch = e () => (new) { new = Neg(x) }> }"""


def test_branches_of_different_shapes_are_planned_for_the_larger():
    report = check(parse(MERGED), feeds={"cached": [True]})
    assert report["warnings"][0].endswith("--value cached=N")
    assert not check(parse(MERGED), "--shape=new=6,16", feeds={"cached": [True]})["warnings"]
    assert not check(parse(MERGED), "--value=cached=false", feeds={"cached": [False]})["warnings"]
    assert "not the shape given" in refusal(parse(MERGED), "--value=cached=0", "--shape=new=6,16")


def test_contents_decide_shapes_and_stay_in_the_arena():
    model = parse("""g (float[1] x, int64[2] size, float scale, int64[?] tail) => (y) {
        real = Cast<to = 1>(size) scaled = Mul(real, scale) whole = Cast<to = 7>(scaled)
        all = Concat<axis = 0>(whole, tail) y = Expand(x, all) }""")
    message = refusal(model, "--shape=tail=1")
    assert proposed(message) == ["--shape", "y=N,N,N"]
    assert proposed(message, "contents with: ")[1::2] == ["size=N,N", "scale=N", "tail=N"]
    flags = ["--value=size=4,6", "--value=scale=1.5", "--value=tail=2,3"]
    report = check(model, *flags, feeds={"size": [4, 6], "scale": 1.5, "tail": [2, 3]})
    assert by_name(report)["y"]["shape"] == [6, 9, 2, 3]


def test_contents_are_not_asked_for_where_they_would_not_help():
    model = parse("""g (float[1] x, float[2] size) => (y) {
        odd = Erf(size) whole = Cast<to = 7>(odd) y = Expand(x, whole) }""")
    assert "--value" not in refusal(model)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("typo=1", '"typo", which is no input'),
        ("cached=2", "does not hold 2"),
        ("cached=0.5", "does not hold 0.5"),
        ("cached=1,1", "1 elements, not 2"),
        ("cached=", "1 elements, not 0"),
        ("cached=nan", "expected"),
    ],
)
def test_contents_that_do_not_suit_are_refused(flag, words):
    assert words in refusal(parse(MERGED), "--value", flag)


def test_a_shape_declared_from_one_example_is_asked_for():
    model = parse("g (float[n] x) => (int64[1,3] y) { y = NonZero(x) }")
    message = refusal(model, "--dim=n=16")
    assert '"y", [1, 3], may be that of one example' in message
    assert not check(model, *proposed(message), feeds={"x": np.ones(16)}, n=16)["warnings"]
    assert not plan(model, "--dim=n=3")["warnings"], "the worst case confirms it"
    bounded = parse("g (float[16] x) => (int64[1,found] y) { y = NonZero(x) }")
    assert not plan(bounded, "--dim=found=4")["warnings"], "the user chose it"
    borrowed = parse("g (float[n,4] x) => (int64[2,n] y) { y = NonZero(x) }")
    assert proposed(refusal(borrowed, "--dim=n=4")) == ["--shape", "y=2,16"]


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("(float[1] x, int64[2] size) => (float[3,5] y) { y = Expand(x, size) }", "y=N,N"),
        ("(float[16] x, int64[1] k) => (float[3] y) { y, i = TopK(x, k) }", "y=16"),
        (
            """(float[4] x, int64 n) => (float[2,4] y) { y = Loop(n, "") <
                body = b (int64 i, bool go) => (on, row) { on = Identity(go) row = Neg(x) }> }""",
            "y=N,N",
        ),
        (
            """(float[16] x, int64[16] all, bool on) => (y) { y = If(on) <
                then_branch = t () => (p) <int64[1,3] at> { at = NonZero(x) p = Add(at, all) },
                else_branch = e () => (q) { q = Neg(all) }> }""",
            "at=1,16",
        ),
    ],
)
def test_no_declared_shape_stands_for_one_that_data_decides(text, flag):
    assert proposed(refusal(parse(f"g {text}")))[1] == flag


def test_fitting_goes_on_with_a_declared_shape():
    model = parse("g (float[16] x) => (float[3] y) { y = Unique(x) }")
    assert "declared shape [3]" in fit(model, 1 << 30)[1]["warnings"][0]


def after_a_count(nodes):
    return parse(f"""g (float[16] x) => (y) <int64[1] all = {{16}}, int64[1] minus = {{-1}}> {{
        at = NonZero(x) n = Shape<start = 1>(at) {nodes} }}""")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice(x, n, all)",
        "rest = Sub(all, n) y = ConstantOfShape(rest)",
        "less = Neg(n) rest = Add(all, less) y = ConstantOfShape(rest)",
        "less = Mul(n, minus) rest = Add(all, less) y = ConstantOfShape(rest)",
        "share = Div(all, n) y = ConstantOfShape(share)",
        "few = Less(n, all) size = Where(few, all, n) y = ConstantOfShape(size)",
    ],
)
def test_a_tensor_that_grows_as_a_bounded_one_shrinks_is_asked_for(nodes):
    assert proposed(refusal(after_a_count(nodes), "--shape=at=1,8"))[1].startswith("y=")
    assert by_name(plan(after_a_count(nodes), "--shape=at=1,8", "--shape=y=16"))["y"]["shape"] == [16]


def test_a_bound_passes_through_an_exported_expand():
    model = after_a_count("""rank = Shape(n) ones = ConstantOfShape<value = int64[1] {1}>(rank)
        open = Mul(ones, minus) is_open = Equal(n, open) size = Where(is_open, ones, n)
        y = Expand(all, size)""")
    assert by_name(plan(model, "--shape=at=1,8"))["y"]["shape"] == [8]


def test_a_stale_declared_shape_yields_to_inference():
    model = parse("g (float[n,4] x) => (y) <float[1,4] a> { a = Neg(x) y = Neg(a) }")
    assert by_name(plan(model, "--dim=n=9"))["a"]["shape"] == [9, 4]


def test_one_flag_bounds_every_tensor_of_its_name():
    model = parse(
        """g (float[9] a, float[4] b) => (y, z) { y = local.Find(a) z = local.Find(b) }
        <domain: "local", opset_import: ["" : 18]> Find (v) => (at) { at = NonZero(v) }""",
        domains=', "local" : 1',
    )
    assert proposed(refusal(model)) == ["--shape", "at=1,9"]


@pytest.mark.parametrize("name", ["-at", "it's", "a=b", "$(a) b", "x;y"])
def test_a_proposed_flag_survives_the_shell(name):
    model = parse("g (float[9] x) => (y) { y = NonZero(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    flags = shlex.split(refusal(model).split("with: ")[1])
    assert by_name(plan(model, *flags))[name]["shape"] == [1, 9]


def test_a_loop_that_may_end_early_has_its_limit_as_worst_case():
    model = parse("""g (float[4] x, bool on) => (all) <int64 most = {7}> {
        all = Loop(most, on) <
            body = b (int64 i, bool go) => (next, row) { next = Identity(on) row = Neg(x) }> }""")
    assert by_name(check(model, feeds={"on": True}))["all"]["shape"] == [7, 4]


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        ("past + new", 7),
        ("past+1", 6),
        ("2*past - new", 8),
        ("-new + past**2", 23),
        ("((past - 1)//2) + 1", 3),
        ("floor(past/3 + 1/3) + ceiling(new/3)", 3),
        ("Max(1, past - 9, new)*Mod(past, 3)", 4),
    ],
)
def test_dimensions_that_are_formulas(formula, size):
    model = parse(f'g (float[past] a, float[new] b, float["{formula}"] c) => (y) {{ y = Neg(c) }}')
    assert refusal(model).endswith("Add: --dim new=N --dim past=N\n")
    report = plan(model, "--dim=past=5", "--shape=b=2")
    assert (by_name(report)["y"]["shape"], report["warnings"]) == ([size], [])
    assert by_name(plan(model, "--dim=past=5", "--dim=new=2", f"--dim={formula}=1"))["y"]["shape"] == [1]


@pytest.mark.parametrize("name", ["batch-size", "n/2", "n - 9", "n//0", "f(n)", "(" * 5000 + "n"])
def test_a_name_that_is_no_formula_for_a_size_is_asked_for(name):
    model = parse(f'g (float[n] a, float["{name}"] c) => (y) {{ y = Neg(c) }}')
    flags = [re.sub("=N$", "=3", flag) for flag in proposed(refusal(model, "--dim=n=5"), "Add: ")]
    assert by_name(plan(model, "--dim=n=5", *flags))["y"]["shape"] == [3]


def test_a_wrong_formula_is_named():
    model = parse("""g (float[past] a, float[new] b, float["past + 1"] mask) => (y) {
        c = Concat<axis = 0>(a, b) y = Mul(c, mask) }""")
    assert "comes to 6; --dim 'past + 1=N'" in refusal(model, "--dim=past=5", "--dim=new=2")


APPEND = """body = b (int64 i, bool go, l) => (on, longer) {{
    on = Identity(go) {} longer = SequenceInsert(l, item) }}"""
SEQUENCES = [
    "s = SplitToSequence<axis = 1>(x, four) y = SequenceAt(s, last)",
    "s = SplitToSequence<axis = 1>(x, sizes) y = SequenceAt(s, one)",
    "s = SplitToSequence<keepdims = 0>(x) y = ConcatFromSequence<axis = -1, new_axis = 1>(s)",
    "s = SplitToSequence(x) n = SequenceLength(s) r = Range(one, n, one) y = Gather(x, r)",
    "s = SplitToSequence(x) t = SequenceErase(s) u = SequenceInsert(t, x, one) y = SequenceAt(u, one)",
    "s = SequenceConstruct(x, x) t = Identity(s) u = SequenceErase(t) y = ConcatFromSequence<axis = 0>(u)",
    "s = SplitToSequence(x) y = SequenceAt(s, index)",
    "o = Optional(x) h = OptionalHasElement(o) y = OptionalGetElement(o)",
    (
        "s = SplitToSequence(x) t = SequenceMap(s, x) <body = b (float[1,6] a, float[3,6] c)"
        " => (float[3,6] d) { d = Add(a, c) }> y = ConcatFromSequence<axis = 0>(t)"
    ),
    (
        "s = SplitToSequence(x) n = SequenceLength(s) e = SequenceEmpty()"
        f" t = Loop(n, , e) <{APPEND.format('item = SequenceAt(s, i)')}> y = ConcatFromSequence<axis = 1>(t)"
    ),
    (
        "s = SequenceConstruct(x) t = Loop(four, , s)"
        f" <{APPEND.format('a = SequenceAt(l, last) item = Neg(a)')}> y = SequenceAt(t, four)"
    ),
]


def with_sequences(nodes):
    constants = "int64 four = {4}, int64 one = {1}, int64 last = {-1}, int64[3] sizes = {1, 2, 3}"
    return parse(f"g (float[3,6] x, int64 index) => (y) <{constants}> {{ {nodes} }}")


@pytest.mark.parametrize("nodes", SEQUENCES)
def test_sequences(nodes):
    assert not check(with_sequences(nodes))["warnings"]


def test_a_loops_body_is_planned_for_its_longest_sequence():
    (body,) = plan(with_sequences(SEQUENCES[-1]))["subgraphs"]
    assert [by_name(body)[name]["shape"] for name in ("l", "longer")] == [[4, 3, 6], [5, 3, 6]]


def test_a_sequence_whose_items_grow():
    body = APPEND.format("a = SequenceAt(l, last) item = Concat<axis = 0>(a, x)")
    nodes = f"s = SequenceConstruct(x) t = Loop(four, , s) <{body}> y = SequenceAt(t, last)"
    assert by_name(check(with_sequences(nodes)))["y"]["shape"] == [15, 6]
    endless = with_sequences(nodes.replace("four", "index"))
    assert proposed(refusal(endless))[1].startswith("t=N")
    assert by_name(plan(endless, "--shape=t=5,15,6"))["y"]["shape"] == [15, 6]


WINDOWS = """g (float[10,16] x, int64 many, bool on) => (y)
    <int64 turns = {{3}}, int64[1] step = {{4}}, int64[1] zero = {{0}}, int64[1] end = {{99}},
    bool yes = {{1}}> {{
    y = Loop({}, x) <body = b (int64 i, bool go, so_far) => (more, next) {{
        more = {}
        from = Mul(i, step) to = Add(from, step) window = Slice(x, from, to)
        done = Slice(x, zero, from) rest = Slice(x, from, end) squared = Mul(rest, rest)
        next = Concat<axis = 0>(so_far, window) }}> }}"""


@pytest.mark.parametrize(
    ("start", "condition"),
    [("turns, yes", "Identity(go)"), ("many, yes", "Less(i, turns)"), ("turns, yes", "Identity(on)")],
)
def test_shapes_that_differ_by_turn_are_planned_at_their_largest(start, condition):
    report = check(parse(WINDOWS.format(start, condition)), feeds={"many": 50, "on": True})
    (body,) = report["subgraphs"]
    found = {name: by_name(body)[name]["shape"][0] for name in ("window", "squared", "next")}
    assert (found, report["warnings"]) == ({"window": 4, "squared": 10, "next": 20}, [])
    assert by_name(body)["done"]["shape"][0] == (10 if "Less" in condition else 8)


def test_windows_of_one_size_stack_exactly():
    model = parse("""g (float[12,16] x) => (y) <int64 turns = {3}, int64[1] step = {4}> {
        y = Loop(turns, "") <body = b (int64 i, bool go) => (more, part) {
            more = Identity(go) from = Mul(i, step) to = Add(from, step)
            window = Slice(x, from, to) part = Relu(window) }> }""")
    (body,) = check(model)["subgraphs"]
    assert by_name(body)["part"]["offset"] == by_name(body)["window"]["offset"]


def test_a_loop_too_long_to_follow_needs_a_bound():
    model = parse("""g (float[1] x) => (float[n] y) <int64 turns = {100000000}> {
        y = Loop(turns, , x) <body = b (int64 i, bool go, so_far) => (more, next) {
            more = Identity(go) next = Concat<axis = 0>(so_far, x) }> }""")
    assert proposed(refusal(model)) == ["--shape", "y=N"]
    (body,) = plan(model, "--dim=n=500")["subgraphs"]
    assert by_name(body)["so_far"]["shape"] == [500]


def test_an_unknown_item_is_as_large_as_the_largest():
    model = with_sequences("s = SplitToSequence<axis = 1>(x, sizes) y = SequenceAt(s, index)")
    check(model, feeds={"index": 2})


def test_a_sequence_as_input_takes_its_length_first():
    model = parse("g (seq(float[2,3]) s) => (y) { y = ConcatFromSequence<axis = 0>(s) }")
    assert "--shape s=N,2,3" in refusal(model)
    assert by_name(plan(model, "--shape=s=5,2,3"))["y"]["shape"] == [10, 3]
    assert "at most 65536" in refusal(model, "--shape=s=1000000000,2,3")


def decoder():
    layers = " ".join(f"present{at} = Concat<axis = 1>(past{at}, x)" for at in range(3))
    pasts = ", ".join(f"float[2,40,8] past{at}" for at in range(3))
    return parse(
        f"g (float[2,1,8] x, {pasts}) => (y, present0, present1, present2) {{ {layers} y = Neg(x) }}"
    )


def test_a_decoders_cache_can_lie_outside_the_arena():
    report = plan(decoder(), "--outside=past*", "--outside=present*")
    assert (by_name(report).keys(), report["warnings"]) == ({"x", "y"}, [])
    assert (report["arena_bytes"], report["variable_bytes"]) == (64, 3 * (40 + 41) * 64)
    assert by_name(plan(decoder(), "--outside=p*s*t1", "--outside=y")).keys() == {"x"} | {
        f"{kind}{at}" for kind in ("past", "present") for at in (0, 2)
    }
    assert "matches no input or output" in refusal(decoder(), "--outside=pst*")
