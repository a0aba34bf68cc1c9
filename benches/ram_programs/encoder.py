"""Trains a transformer's encoder."""

import torch

torch.manual_seed(0)
layers = torch.nn.ModuleList(
    torch.nn.TransformerEncoderLayer(384, 6, 1536, batch_first=True) for _ in range(8)
)
optimizer = torch.optim.AdamW(layers.parameters(), 1e-4)
for _ in range(5):
    tokens = torch.randn(12, 384, 384)
    for layer in layers:
        tokens = layer(tokens)
    loss = tokens.cumsum(1).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item(), flush=True)
