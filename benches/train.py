"""An ordinary training job with a mistake in it. docs/profile.png is its profile.

Needs transformers, and downloads GPT-2's tokenizer.
"""

from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

tokenizer: Any = AutoTokenizer.from_pretrained("distilbert/distilgpt2", pad_token="<|endoftext|>")
model: Any = GPT2LMHeadModel(GPT2Config(n_layer=6, n_embd=192, n_head=6, use_cache=False))
optimizer = torch.optim.AdamW(model.parameters(), 5e-4)


def collate(texts: list[str]) -> Any:
    return tokenizer(texts, padding=True, truncation=True, max_length=80, return_tensors="pt")


paragraphs = Path(__file__).parents[1].joinpath("LICENSE-APACHE").read_text().split("\n\n")
texts: Any = [" ".join(paragraph.split()) for paragraph in paragraphs[:24]]
predictions = []
for batch in DataLoader(texts, batch_size=2, num_workers=2, collate_fn=collate):
    output = model(**batch, labels=batch["input_ids"])
    output.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    predictions.append(output.logits.detach()[:, -1])
