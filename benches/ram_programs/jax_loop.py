"""Trains a stack of attention blocks in JAX, with Adam, in one compiled step."""

import jax
import jax.numpy as jnp

Layers = list[list[jax.Array]]
LAYERS, WIDTH, HEADS = 8, 512, 8
SHAPES = [(WIDTH, 3 * WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]


def loss_of(layers: Layers, tokens: jax.Array) -> jax.Array:
    for attend, widen, narrow in layers:
        parts = (jax.nn.standardize(tokens) @ attend).reshape(*tokens.shape[:2], 3 * HEADS, -1)
        tokens += jax.nn.dot_product_attention(*jnp.split(parts, 3, axis=2)).reshape(tokens.shape)
        tokens += jax.nn.gelu(jax.nn.standardize(tokens) @ widen) @ narrow
    return jnp.mean(tokens**2)


def step(
    layers: Layers, means: Layers, squares: Layers, tokens: jax.Array
) -> tuple[Layers, Layers, Layers, jax.Array]:
    loss, gradients = jax.value_and_grad(loss_of)(layers, tokens)
    means = jax.tree.map(lambda mean, it: 0.9 * mean + 0.1 * it, means, gradients)
    squares = jax.tree.map(lambda square, it: 0.999 * square + 0.001 * it**2, squares, gradients)
    layers = jax.tree.map(
        lambda it, mean, square: it - 1e-5 * mean / (square**0.5 + 1e-8), layers, means, squares
    )
    return layers, means, squares, loss


compiled = jax.jit(step)
keys = iter(jax.random.split(jax.random.key(0), 100))
layers = [[0.02 * jax.random.normal(next(keys), shape) for shape in SHAPES] for _ in range(LAYERS)]
means = squares = jax.tree.map(jnp.zeros_like, layers)
for _ in range(5):
    layers, means, squares, loss = compiled(
        layers, means, squares, jax.random.normal(next(keys), (12, 320, WIDTH))
    )
    print(float(loss), flush=True)
