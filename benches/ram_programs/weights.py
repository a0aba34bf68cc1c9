"""Runs a model whose weights are most of its memory."""

import torch

torch.manual_seed(0)
layers = (torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True) for _ in range(40))
model = torch.nn.Sequential(*layers).eval()
with torch.inference_mode():
    for _ in range(6):
        print(model(torch.randn(1, 256, 1024)).abs().sum().item(), flush=True)
