"""Follows a report's advice for transformers' Trainer on DistilBERT, and measures what it saves.

Needs transformers and accelerate, and downloads the model.
"""

import json
import re
import subprocess
import sys
import tempfile
from typing import Any

import tenure

BATCH = 16
GIB = 1 << 30


def train(settings: dict[str, Any]) -> None:
    import torch
    import transformers

    name = "distilbert/distilbert-base-uncased"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    if settings.pop("checkpointing", False):
        model.gradient_checkpointing_enable()
    data = [{"input_ids": torch.randint(1000, 20000, (256,)), "labels": row % 2} for row in range(4 * BATCH)]
    usual = {"per_device_train_batch_size": BATCH, "max_steps": 3, "save_strategy": "no", "use_cpu": True}
    arguments = transformers.TrainingArguments("out", **usual | settings)
    transformers.Trainer(model=model, args=arguments, train_dataset=data).train()


def run(folder: str, settings: dict[str, Any]) -> int:
    command = [sys.executable, "-m", "tenure", "--profile=job.profile", __file__, json.dumps(settings)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return int(tenure.report(f"{folder}/job.profile").job_bytes)


def settings_for(advice: dict[str, Any]) -> dict[str, Any] | None:
    if divisor := re.match(r"Divide the batch by (\d+)", advice["text"]):
        parts = int(divisor[1])
        return {"per_device_train_batch_size": BATCH // parts, "gradient_accumulation_steps": parts}
    known: dict[str, Any] = {
        "checkpointing": {"checkpointing": True},
        "leaner_optimizer": {"optim": "adafactor"},
    }
    return known.get(advice["kind"])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        total = run(folder, {})
        print(f"as it is: {total / GIB:.2f} GiB", flush=True)
        first = tenure.report(f"{folder}/job.profile", ram=total * 6 // 10).advice[0]
        for advice in [first, *tenure.report(f"{folder}/job.profile").advice]:
            if settings := settings_for(advice):
                predicted, measured = advice["predicted_bytes"] / GIB, run(folder, settings) / GIB
                print(f"{settings}: predicted {predicted:.2f}, measured {measured:.2f}", flush=True)


if __name__ == "__main__":
    train(json.loads(sys.argv[1])) if sys.argv[1:] else main()
