"""Plans for whole ONNX graphs, against ONNX Runtime's real tensors."""

import itertools
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import check, parse, random_feeds, real_values
from tenure_command import by_name, plan, refusal, tenure, written


def stages(report):
    return {stage["name"]: stage["arena_bytes"] for stage in report["stages"]}


def random_graph(seed):
    """Matrices of 16 columns, so that every row starts at a multiple of the alignment."""
    rng = random.Random(seed)
    rows, lines = {"x": 4, "w": 2}, []
    for index in range(rng.randint(5, 30)):
        a, name = rng.choice(list(rows)[-rng.choice([2, 4, 30]) :]), f"t{index}"
        b = rng.choice([other for other in rows if rows[other] in (1, rows[a])])
        parts = rng.choices(list(rows)[-5:], k=rng.randint(1, 3))
        start = rng.randrange(rows[a])
        end = rng.randint(start + 1, rows[a])
        line, rows[name] = rng.choice(
            [
                (f"{name} = {rng.choice(['Tanh', 'Neg', 'Softmax', 'Identity', 'Flatten'])}({a})", rows[a]),
                (f"{name} = {rng.choice(['Add', 'Sub', 'Mul'])}({b}, {a})", rows[a]),
                (f"{name} = Concat<axis = 0>({', '.join(parts)})", sum(rows[part] for part in parts)),
                (f"{name} = Slice<starts = [{start}], ends = [{end}]>({a})", end - start),
                (f"{name}, u{index} = Split<split = [{end}, {rows[a] - end}]>({a})", end),
                (f"{name} = LpNormalization({a})", rows[a]),
            ]
        )
        if "Split" in line and end < rows[a]:
            rows[f"u{index}"] = rows[a] - end
        lines.append(line)
    outputs = dict.fromkeys([name, rng.choice(list(rows)[2:])])
    return parse(f"g (float[4,16] x, float[2,16] w) => ({', '.join(outputs)}) {{ {' '.join(lines)} }}", 9)


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_keep_every_value(seed):
    report = check(random_graph(seed), *["--reorder"] * (seed % 2))
    assert report["lower_bound"] <= report["arena_bytes"] <= stages(report)["packing"]


RULES = {
    "views": ("y = Reshape(x, shape)", 4096),
    "in-place": ("a = Relu(x) y = Add(a, a)", 4096),
    "concatenation": ("a = MatMul(x, x) b = MatMul(a, x) y = Concat<axis = 0>(a, b, x)", 3 * 4096),
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_saves_memory_and_can_be_turned_off(rule):
    nodes, size = RULES[rule]
    model = parse(f"g (float[32,32] x) => (y) <int64[1] shape = {{-1}}> {{ {nodes} }}")
    assert stages(check(model))[rule] == size
    without = check(model, "--without", rule)
    assert without["arena_bytes"] == 2 * size
    assert rule not in stages(without)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Relu(x) y = MatMul(a, x)",
        "v = Identity(x) a = Relu(x) y = MatMul(a, v)",
        "a = Cast<to = 11>(x) y = Neg(a)",
        "a = Concat<axis = 1>(x, x) y = Neg(a)",
        "a = Slice(x, one, five, one) y = Neg(a)",
        "a = Transpose(x) y = Neg(a)",
    ],
)
def test_an_input_that_is_needed_or_laid_out_otherwise_is_not_shared(nodes):
    model = parse(f"g (float[32,32] x) => (y) <int64[1] one = {{1}}, int64[1] five = {{5}}> {{ {nodes} }}")
    x, a = (by_name(check(model))[name] for name in "xa")
    assert a["offset"] >= x["offset"] + x["bytes"] or x["offset"] >= a["offset"] + a["bytes"]


def test_shape_arithmetic_lies_outside_the_arena():
    model = parse("""g (float[batch,length,12] x) => (y)
        <int64 one = {1}, int64 zero = {0}, int64[2] heads = {-1, 4}, float half = {0.5}> {
        shape = Shape(x)
        length = Gather(shape, one)
        real = Cast<to = 1>(length)
        halved = Mul(real, half)
        rounded = Ceil(halved)
        whole = Cast<to = 7>(rounded)
        positions = Range(zero, whole, one)
        picked = Gather<axis = 1>(x, positions)
        outer = Shape<end = 2>(picked)
        target = Concat<axis = 0>(outer, heads)
        y = Reshape(picked, target) }""")
    tensors = by_name(check(model, batch=2, length=7))
    assert {name: tensor["shape"] for name, tensor in tensors.items()} == {
        "x": [2, 7, 12],
        "picked": [2, 4, 12],
        "y": [2, 4, 3, 4],
    }


def branches(count):
    """Each branch swells and shrinks again. The stored order swells all of them first."""
    swell = [f"wide{at} = Tile(x, times{at})" for at in range(count)]
    shrink = [f"narrow{at} = ReduceMax<axes = [0]>(wide{at})" for at in range(count)]
    times = ", ".join(f"int64[2] times{at} = {{{4 + at}, 1}}" for at in range(count))
    total = f"y = Mean({', '.join(f'narrow{at}' for at in range(count))})"
    return parse(f"g (float[1,64] x) => (y) <{times}> {{ {' '.join([*swell, *shrink, total])} }}", 13)


def test_reordering_lowers_the_peak_and_writes_the_order():
    model = branches(5)
    content, report = written(model, "--ordered-model", "--reorder")
    assert check(model, "--reorder")["arena_bytes"] == (1 + 8 + 1) * 256 < stages(report)["concatenation"]
    ordered = onnx.load_from_string(content)
    assert list(ordered.graph.node) == [model.graph.node[at] for at in report["order"]]
    again = check(ordered)
    assert (again["arena_bytes"], again["order"]) == (report["arena_bytes"], None)
    feeds = random_feeds(model, {})
    assert np.array_equal(real_values(ordered, feeds)["y"], real_values(model, feeds)["y"])


@pytest.mark.parametrize("seed", range(20))
def test_the_order_found_has_the_lowest_peak_of_all(seed):
    rng = random.Random(seed)
    sizes, sources = {"x": 64 * rng.randint(1, 9)}, {}
    for name in "abcdefg":
        sources[name] = rng.sample(list(sizes), min(len(sizes), rng.choice([1, 1, 2])))
        sizes[name] = 64 * rng.randint(1, 9)
    nodes = " ".join(
        f"{name}_n = Constant<value_ints = [{sizes[name]}]>() {name} = CenterCropPad({reads[0]}, {name}_n)"
        if len(reads) == 1
        else f"{name} = GatherElements({reads[1]}, {reads[0]})"
        for name, reads in sources.items()
    )
    for name, reads in sources.items():
        sizes[name] = sizes[name] if len(reads) == 1 else sizes[reads[0]]

    def peak(order):
        def alive(name, step):
            needed = name == "g" or any(name in sources[later] for later in order[step:])
            return name == order[step] or (name not in order[step:] and needed)

        return max(sum(size for name, size in sizes.items() if alive(name, step)) for step in range(7))

    def is_valid(order):
        return all(source not in order[at:] for at, name in enumerate(order) for source in sources[name])

    report = plan(parse(f"g (uint8[{sizes['x']}] x) => (g) {{ {nodes} }}"), "--reorder")
    assert report["peak"]["bytes"] == min(map(peak, filter(is_valid, itertools.permutations(sources))))


def test_branches_and_loops_keep_what_they_capture():
    model = parse("""g (float[8,16] x, bool flag) => (y, all) <int64 turns = {3}> {
        kept = Tanh(x)
        chosen = If(flag) <
            then_branch = first () => (a) { inner = Neg(kept) a = Relu(inner) },
            else_branch = second () => (b) { b = Identity(x) }>
        y, all = Loop(turns, , chosen) <
          body = turn (int64 i, bool go, float[8,16] so_far) => (on, next, row) {
            on = Identity(go)
            step = Sigmoid(kept)
            next = Add(so_far, step)
            row = ReduceMax<keepdims = 0>(next) }> }""")
    report = check(model)
    assert by_name(report)["all"]["shape"] == [3]
    inner = [tensor for graph in report["subgraphs"] for tensor in graph["tensors"]]
    assert {"inner", "a", "b", "so_far", "step", "next", "row"} <= {tensor["name"] for tensor in inner}
    kept = by_name(report)["kept"]
    assert kept["last_step"] >= max(tensor["last_step"] for tensor in inner)
    for a, b in itertools.product(inner, report["tensors"]):
        together = a["first_step"] <= b["last_step"] and b["first_step"] <= a["last_step"]
        assert (
            not together or a["offset"] >= b["offset"] + b["bytes"] or b["offset"] >= a["offset"] + a["bytes"]
        )


def test_a_branch_that_the_shapes_rule_out_is_not_inferred():
    model = parse("""g (float[n,4] x) => (y) <int64[1] one = {1}, int64[1] zero = {0}> {
        rows = Shape<end = 1>(x)
        single = Equal(rows, one)
        y = If(single) <
            then_branch = a () => (s) { s = Squeeze(x, zero) },
            else_branch = b () => (t) { t = Neg(x) }> }""")
    assert by_name(check(model, n=1))["y"]["shape"] == [4]
    assert by_name(check(model, n=3))["y"]["shape"] == [3, 4]


def test_functions_are_followed_with_their_attributes():
    model = parse(
        """g (float[2,3] x) => (y) { a = local.Double<along = 0>(x) y = local.Double<along = 1>(a) }
        <domain: "local", opset_import: ["" : 18]>
        Double <along> (v) => (w) { n = Neg(v) w = Concat<axis: int = @along>(v, n) }""",
        domains=', "local" : 1',
    )
    assert by_name(check(model))["y"]["shape"] == [4, 6]


def test_nodes_out_of_order_get_the_right_lifetimes():
    model = parse("g (float[16] x) => (y) { y = Mul(b, x) b = Softsign(a) a = Softsign(x) }")
    report = check(model)
    assert report["order"] == [2, 1, 0]
    assert "out of order" in report["warnings"][0]
    lifetimes = {name: (it["first_step"], it["last_step"]) for name, it in by_name(report).items()}
    assert lifetimes == {"x": (0, 3), "a": (1, 2), "b": (2, 3), "y": (3, 4)}


def test_omitted_inputs_and_outputs_and_unread_outputs():
    model = parse("""g (float[3,1,2] x, float[1,16,2] w, float[1,16,4] r) => (y) <float top = {1}> {
        "", last, unread = LSTM<hidden_size = 4>(x, w, r)
        y = Clip(last, , top) }""")
    assert by_name(check(model)).keys() == {"x", "w", "r", "last", "unread", "y"}


def test_four_bit_tensors_are_packed():
    model = parse(
        """g (float[3,5] x, float s) => (y) {
        q = QuantizeLinear<output_dtype = 22>(x, s)
        y = DequantizeLinear(q, s) }""",
        21,
    )
    assert {name: it["bytes"] for name, it in by_name(plan(model)).items()} == {
        "x": 60,
        "s": 4,
        "q": 8,
        "y": 60,
    }


def test_external_weights_are_not_read(tmp_path):
    model = parse("g (float[2,300] x) => (y) { a = MatMul(x, w) y = Relu(a) }")
    model.graph.initializer.append(numpy_helper.from_array(np.zeros((300, 7), np.float32), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    report = plan(onnx.load(tmp_path / "m.onnx", load_external_data=False))
    assert (by_name(report)["y"]["bytes"], report["constant_bytes"]) == (2 * 7 * 4, 300 * 7 * 4)


def test_unbound_symbols_are_listed_with_the_flags_to_type():
    model = parse('g (float[batch,3] x, float[batch,"past + 1"] z) => (y) { y = Concat<axis = 1>(x, z) }')
    assert "--dim batch=N --dim 'past + 1=N'" in refusal(model)
    assert 'no input has "bacth"' in refusal(model, "--dim", "bacth=2")
    assert by_name(plan(model, "--shape", "x=2,3", "--dim", "past + 1=4"))["y"]["shape"] == [2, 7]
    assert "does not suit" in refusal(model, "--shape", "x=2,4")
    assert '"typo"' in refusal(model, "--shape", "x=2,3", "--shape", "z=2,3", "--shape", "typo=1")


@pytest.mark.parametrize("unnamed", [None, "?", -1])
def test_two_unnamed_dimensions_are_never_assumed_equal(unnamed):
    model = parse("g () => (y) { y = Concat<axis = 0>(a, b) }")
    model.graph.input.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [unnamed, 4]) for name in "ab"
    )
    assert "--shape b=N,4" in refusal(model, "--shape", "a=2,4")
    assert by_name(plan(model, "--shape", "a=2,4", "--shape", "b=5,4"))["y"]["shape"] == [7, 4]


def test_a_shape_that_depends_on_data_takes_a_bound():
    model = parse(
        "g (float[4,8] x) => (y) { [finder] at = NonZero(x) size = Shape(at) y = Concat<axis = 0>(at, at) }"
    )
    message = refusal(model)
    assert 'NonZero "finder"' in message
    assert "--shape at=2,32" in message
    tensors = by_name(plan(model, "--shape", "at=2,32"))
    assert tensors["y"]["shape"] == [4, 32]
    assert tensors["size"]["bytes"] == 16, "it is no longer a constant"
    assert plan(model, "--shape", "at=2,32")["peak"]["bytes"] >= 512 + 1024, "a part's offset is not fixed"


def test_one_error_asks_for_every_bound():
    model = parse("""g (float[1,9,4] boxes, float[1,2,9] scores) => (y) <int64 most = {5}> {
        kept = NonMaxSuppression(boxes, scores, most)
        found = NonZero(kept)
        y, , , counts = Unique(found) }""")
    flags = refusal(model).split("Give the largest with: ")[1].split()
    assert flags[1::2] == ["kept=10,3", "found=2,30", "y=60", "counts=60"]
    assert by_name(plan(model, *flags))["counts"]["bytes"] == 480


def test_large_weights_are_skipped_but_written_out_again():
    model = branches(3)
    model.graph.initializer.append(numpy_helper.from_array(np.arange(1e6), "large"))
    content, report = written(model, "--ordered-model", "--reorder")
    assert report["order"]
    assert report["constant_bytes"] > 8e6
    assert onnx.load_from_string(content).graph.initializer == model.graph.initializer


def test_an_unknown_operator_shares_nothing_and_needs_a_shape():
    model = parse("g (float[16] x) => (y) { [mine] a = vendor.Relu(x) y = Neg(a) }", domains=', "vendor" : 1')
    message = refusal(model)
    assert 'Relu "mine"' in message
    assert "--shape a=N" in message
    given = plan(model, "--shape", "a=16")
    assert given["arena_bytes"] == 64 + 128, "its type may be wider than its input's"
    assert "not declared" in given["warnings"][0]
    model.graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT16, [3]))
    assert refusal(model).endswith("--shape a=3\n")
    assert by_name(plan(model, "--shape", "a=3"))["y"]["bytes"] == 6
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    assert refusal(model, "--dim=n=99").endswith("--shape a=N\n")


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("[n] y = Add(x, ghost)", 'Add "n" reads "ghost"'),
        ("[n] y = Add(x, a) a = Neg(y)", 'Add "n" waits for a cycle'),
        ("[n] y = MatMul(x, x)", 'MatMul "n" fails on inputs of [[2, 3], [2, 3]]'),
        ("y = Neg(x) [n] y = Abs(x)", 'Abs "n" makes "y"'),
        ("a = Neg(x)", 'the output "y"'),
        ("y = Cast<to = 99>(x)", "unknown type"),
        ("s = Constant<value_ints = [4611686018427387904, 2, 3]>() [n] y = Expand(x, s)", "2^40 elements"),
    ],
)
def test_a_broken_graph_is_refused_by_name(nodes, words):
    assert words in refusal(parse(f"g (float[2,3] x) => (y) {{ {nodes} }}"))


def test_a_capacity_that_is_too_small_is_a_negative_answer(tmp_path):
    onnx.save(branches(2), tmp_path / "m.onnx")
    assert tenure("plan", tmp_path / "m.onnx", "--capacity", "2KiB").returncode == 1
    assert tenure("plan", tmp_path / "m.onnx", "--capacity", "2KiB", "--reorder").returncode == 0
