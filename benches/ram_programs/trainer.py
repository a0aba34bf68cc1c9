"""transformers' Trainer on DistilBERT, with two loader workers that start again for each epoch."""

import tempfile

import torch
import transformers

transformers.set_seed(0)
model = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())
examples = [{"input_ids": torch.randint(30000, (256,)), "labels": index % 2} for index in range(48)]
with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=16,
        num_train_epochs=2,
        dataloader_num_workers=2,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=examples)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
print(*(entry["loss"] for entry in trainer.state.log_history if "loss" in entry))
