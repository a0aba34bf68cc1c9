"""Classical models, and models saved by ONNX Runtime's optimiser, against its real tensors."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx_models import check, parse
from tenure_command import by_name, plan, refusal

STUMP = """nodes_treeids = [0], nodes_nodeids = [0], nodes_featureids = [0], nodes_modes = ["LEAF"],
    nodes_values = [0.0], nodes_truenodeids = [0], nodes_falsenodeids = [0]"""
VOTE = f"{STUMP}, class_treeids = [0], class_nodeids = [0], class_ids = [0], class_weights = [1.0]"


def floats(count):
    return str([0.5] * count)


def machine(classes, more=""):
    pairs = classes * (classes - 1) // 2
    return f"""y, z = SVMClassifier<classlabels_ints = {list(range(classes))}, rho = {floats(pairs)},
        vectors_per_class = {[1] * classes}, support_vectors = {floats(2 * classes)}, kernel_type = "RBF",
        kernel_params = [1.0, 0.0, 3.0], coefficients = {floats(classes * (classes - 1))}{more}>(x)"""


CLASSICAL = [
    "y = Scaler<offset = [1.0], scale = [2.0]>(n)",
    "y = Normalizer(x)",
    "y = Binarizer(x)",
    "y = Imputer<imputed_value_int64s = [1]>(n)",
    "y = OneHotEncoder<cats_int64s = [0, 1, 2]>(n)",
    "y = ArrayFeatureExtractor(x, n)",
    "y = ArrayFeatureExtractor(row, n)",
    "y = FeatureVectorizer<inputdimensions = [2, 2]>(x, x)",
    "y = LabelEncoder<keys_int64s = [1], values_floats = [2.0]>(n)",
    "y = LabelEncoder<keys_floats = [1.0], values_int64s = [2]>(x)",
    f"y = LinearRegressor<targets = 3, coefficients = {floats(6)}, intercepts = {floats(3)}>(x)",
    f"y, z = LinearClassifier<classlabels_ints = [0, 1], coefficients = {floats(2)}, intercepts = [1.0]>(x)",
    f"""y, z = LinearClassifier<classlabels_ints = [0, 1], coefficients = {floats(4)},
        intercepts = [1.0, 2.0]>(row)""",
    f"y = SVMRegressor<coefficients = {floats(2)}, rho = [0.0], kernel_params = [1.0, 0.0, 3.0]>(x)",
    machine(2),
    machine(4),
    machine(4, f", prob_a = {floats(6)}, prob_b = {floats(6)}"),
    f"y, z = TreeEnsembleClassifier<{VOTE}, classlabels_int64s = [3, 4]>(x)",
    f"y = TreeEnsembleRegressor<{VOTE.replace('class_', 'target_')}, n_targets = 3>(x)",
]


def classical(nodes):
    text = f"g (float[5,2] x, float[2] row, int64[3,1] n) => (y) {{ {nodes} }}"
    return parse(text, domains=', "ai.onnx.ml" : 3')


@pytest.mark.parametrize("node", CLASSICAL)
def test_classical_operators(node):
    assert not check(classical(node.replace("= ", "= ai.onnx.ml.", 1)))["warnings"]


def test_strings_and_maps_lie_outside_the_arena():
    report = plan(
        classical(f"""
        label, z = ai.onnx.ml.TreeEnsembleClassifier<{VOTE}, classlabels_strings = ["a", "b", "c"]>(x)
        hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["a", "b"]>(label)
        y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b", "c"]>(z)""")
    )
    shapes = {name: it["shape"] for name, it in by_name(report).items() if name not in ("x", "row", "n")}
    assert shapes == {"z": [5, 3], "hot": [5, 2]}
    assert 'such as "label"' in report["warnings"][0]


def test_a_map_as_input():
    text = """g (map(string, double) m) => (y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m) }"""
    assert by_name(plan(parse(text, domains=', "ai.onnx.ml" : 3')))["y"]["bytes"] == 16


def test_a_large_forest_is_within_the_limits():
    model = classical(CLASSICAL[-1].replace("= ", "= ai.onnx.ml.", 1))
    model.graph.node[0].attribute[0].ints.extend([0] * (1 << 23))
    assert by_name(plan(model))["y"]["shape"] == [5, 3]


def optimised(model, level, path, **weights):
    rng = np.random.default_rng(0)
    for name, shape in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.random(shape, np.float32), name))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)


def check_optimised(text, level, folder, **weights):
    optimised(parse(text), level, folder / "saved.onnx", **weights)
    saved = onnx.load(folder / "saved.onnx")
    assert level == "BASIC" or any(node.domain for node in saved.graph.node)
    assert not check(saved, n=2, h=9)["warnings"]


LEVELS = ["BASIC", "EXTENDED", "ALL"]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("channels", [3, 20, 24, 32])
def test_optimised_convolutions(level, channels, tmp_path):
    text = f"""g (float[n,h,12,{channels}] last) => (y, mean) <float[4] twice = {{1, 1, 2, 2}}> {{
        x = Transpose<perm = [0, 3, 1, 2]>(last)
        a = Conv<pads = [1, 1, 1, 1]>(x, w) b = Relu(a) c = MaxPool<kernel_shape = [2, 2]>(b)
        d = Conv<group = 20>(c, each) e = Add(c, d) mean = GlobalAveragePool(e)
        f = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(e, , twice)
        i = Conv<strides = [2, 2]>(f, v) y = Transpose<perm = [0, 2, 3, 1]>(i) }}"""
    check_optimised(text, level, tmp_path, w=(20, channels, 3, 3), each=(20, 1, 1, 1), v=(5, 20, 3, 3))


@pytest.mark.parametrize("level", LEVELS)
def test_optimised_quantised_convolutions(level, tmp_path):
    def quantised(source, name):
        return f"{name}_q = QuantizeLinear({source}, s, z) {name} = DequantizeLinear({name}_q, s, z)"

    text = f"""g (float[n,3,h,12] x) => (y)
        <float s = {{0.5}}, uint8 z = {{0}}, uint8[4,3,2,2] stored = {{{", ".join("1" * 48)}}}> {{
        w = DequantizeLinear(stored, s, z) {quantised("x", "a")} b = Conv(a, w) {quantised("b", "c")}
        d = MaxPool<kernel_shape = [2, 3]>(c) {quantised("d", "e")}
        f = AveragePool<kernel_shape = [3, 2]>(e) {quantised("f", "i")}
        j = GlobalAveragePool(i) {quantised("j", "y")} }}"""
    check_optimised(text, level, tmp_path)


@pytest.mark.parametrize("level", LEVELS)
def test_optimised_products(level, tmp_path):
    text = """g (float[h,n,3,8] q, float[5,n,3,8] k) => (y) {
        a = Transpose<perm = [1, 2, 0, 3]>(q) b = Transpose<perm = [1, 2, 3, 0]>(k) c = MatMul(a, b)
        d = Flatten<axis = 3>(c) e = Gemm(d, w) f = Relu(e) i = Sigmoid(f) y = Mul(f, i) }"""
    check_optimised(text, level, tmp_path, w=(5, 7))


def test_the_runtimes_own_format_is_named(tmp_path):
    optimised(parse("g (float[2] x) => (y) { y = Neg(x) }"), "BASIC", tmp_path / "saved.ort")
    assert ".ort format" in refusal((tmp_path / "saved.ort").read_bytes())
