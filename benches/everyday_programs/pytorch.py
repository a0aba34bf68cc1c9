"""PyTorch on the CPU: training, generation, data loading and serving."""

from typing import Any

import torch
import torch._dynamo  # Optimisers import this on first use, which would count as the program's time.
from torch import nn

from . import Results


def train_an_autoencoder() -> Results:
    """A dense loop, with an evaluation on a larger batch now and then."""
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(2048, 64), nn.GELU(), nn.Linear(64, 2048), nn.Sigmoid())
    optimiser = torch.optim.Adam(model.parameters())
    data = torch.rand(8192, 2048)
    for _ in range(3):
        for batch in data.split(1024):
            optimiser.zero_grad()
            nn.functional.mse_loss(model(batch), batch).backward()
            optimiser.step()
        with torch.no_grad():
            errors = (model(data) - data).square()
        yield float(errors.mean())
        del errors


def generate_with_a_growing_cache() -> Results:
    """Each token replaces every layer's keys by a tensor one position longer."""
    torch.manual_seed(2)
    for prompt in 300, 40, 700:
        keys = [torch.rand(8, prompt, 64) for _ in range(24)]
        token = torch.rand(8, 1, 64)
        for _ in range(80):
            for layer, earlier in enumerate(keys):
                keys[layer] = torch.cat([earlier, token], 1)
                token = (token @ keys[layer].mT).softmax(2) @ keys[layer]
        yield float(token.sum())


def replay_buffers() -> Results:
    """Each of many environments has room for a long episode, and plays a short one."""
    torch.manual_seed(3)
    for _ in range(4):
        episodes = [torch.empty(2000, 32, 32) for _ in range(96)]
        for episode in episodes:
            for step in range(int(torch.randint(20, 200, ()))):
                episode[step] = torch.rand(32, 32) * 2 - 1
        yield sum(float(episode[:20].sum()) for episode in episodes)


def collect_embeddings() -> Results:
    """A small output of each batch is kept, and the large activations around it are not."""
    torch.manual_seed(4)
    model = nn.Sequential(nn.Embedding(5000, 256), nn.LayerNorm(256), nn.ReLU())
    embeddings = []
    with torch.no_grad():
        for batch in range(1, 241):
            tokens = torch.randint(5000, (96, int(torch.randint(16, 160, ()))))
            embeddings.append(model(tokens).mean(1))
            if batch % 60 == 0:
                yield float(embeddings[-1].sum())


def augment(images: list[Any]) -> Any:
    batch = torch.stack(images).float().div(255).flip(3)
    return nn.functional.avg_pool2d((batch - batch.mean()) / batch.std(), 4)


def data_loader_workers() -> Results:
    """Forked workers augment images from a dataset that they share with the parent."""
    torch.manual_seed(5)
    images = [torch.randint(256, (3, 192, 192), dtype=torch.uint8) for _ in range(1000)]
    loader = torch.utils.data.DataLoader(
        images, 25, shuffle=True, num_workers=2, collate_fn=augment, persistent_workers=True
    )
    for _ in range(2):
        yield sum(float(batch.abs().mean()) for batch in loader)


def halve_the_precision() -> Results:
    """A model is loaded, converted to a smaller type, and served."""
    torch.manual_seed(6)
    widths = [1024, 3072, 768, 2048] * 9 + [1024]
    model = nn.Sequential(*map(nn.Linear, widths, widths[1:])).to(torch.bfloat16)
    with torch.no_grad():
        for _ in range(3):
            yield float(model(torch.rand(1, 1024, dtype=torch.bfloat16)).sum())
