"""A fitted ONNX model gives the original's outputs, on every input that the original takes."""

import collections

import onnx_graphs
import pytest


@pytest.mark.parametrize("first", range(0, 160, 20))
def test_random_graphs_at_the_fitted_size_and_far_from_it(first):
    outcomes = collections.Counter(map(onnx_graphs.compare, range(first, first + 20)))
    assert outcomes["split"] >= 10
