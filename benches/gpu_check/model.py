"""A small decoder in plain PyTorch."""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy, gelu, scaled_dot_product_attention

HEAD = 64


def decoder(width: int, depth: int, vocabulary: int) -> Any:
    """The same weights each time, on the current device."""

    def layer() -> Any:
        linear = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
        parts = {name: nn.Linear(a * width, b * width) for name, (a, b) in linear.items()}
        return nn.ModuleDict(parts | {"before": nn.LayerNorm(width), "after": nn.LayerNorm(width)})

    torch.manual_seed(0)
    with torch.device("cuda"):
        ends = {"embed": nn.Embedding(vocabulary, width), "head": nn.Linear(width, vocabulary)}
        return nn.ModuleDict(ends | {"layers": nn.ModuleList(layer() for _ in range(depth))})


def hidden(model: Any, tokens: Any, cache: dict[int, Any] | None = None) -> Any:
    """With a cache, keys and values grow by concatenation, as in most libraries."""
    x = model.embed(tokens)
    for index, layer in enumerate(model.layers):
        query, key, value = layer.qkv(layer.before(x)).unflatten(2, (3, -1, HEAD)).permute(2, 0, 3, 1, 4)
        if cache is not None:
            if index in cache:
                key, value = (torch.cat(pair, 2) for pair in zip(cache.pop(index), (key, value), strict=True))
            cache[index] = key, value
        attended = scaled_dot_product_attention(query, key, value, is_causal=tokens.shape[1] > 1)
        x = x + layer.out(attended.transpose(1, 2).flatten(2))
        x = x + layer.down(gelu(layer.up(layer.after(x))))
    return x


def loss(model: Any, tokens: Any) -> Any:
    return cross_entropy(model.head(hidden(model, tokens[:, :-1])).flatten(0, 1), tokens[:, 1:].flatten())
