"""Writes the models in this folder. Their weights are random: they are for trying the command.

Run it with target/venv/bin/python.
"""

import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path += [str(HERE / "../benches"), str(HERE / "../python/tests/models")]

from onnx_models import image_filter  # noqa: E402
from tflite_models import Model  # noqa: E402


def classifier():
    """Inverted residual blocks on a grey image, in int8."""
    model = Model()
    graph = model.main
    x = graph.window("CONV_2D", graph.input([1, 96, 96, 1], "int8"), (3, 3), (2, 2), channels=8)
    for stride, channels in [(2, 12), (1, 12), (2, 16), (1, 16), (2, 32), (1, 32)]:
        y = graph.window("CONV_2D", x, (1, 1), channels=6 * graph.shape(x)[3])
        y = graph.window("DEPTHWISE_CONV_2D", y, (3, 3), (stride, stride))
        y = graph.window("CONV_2D", y, (1, 1), channels=channels)
        x = graph.add("ADD", [x, y], [graph.like(x)], "Add") if stride == 1 else y
    return model.finish(graph.dense(graph.window("AVERAGE_POOL_2D", x, (6, 6), same=False), 10))


(HERE / "classifier.tflite").write_bytes(classifier())
(HERE / "filter.onnx").write_bytes(image_filter(32))
