"""One rank of a job under `torchrun`: a few steps of DDP, and then of FSDP."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard

import tenure

if __name__ == "__main__":
    is_hooked, runs_kernels = json.loads(sys.argv[1])
    if is_hooked:
        tenure.install(cuda=True)
    rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(rank)
    distributed.init_process_group("nccl", device_id=torch.device("cuda", rank))
    losses = []
    for wrap in (partial(nn.parallel.DistributedDataParallel, init_sync=runs_kernels), fully_shard):
        torch.manual_seed(0)
        model = wrap(nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).cuda())
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        torch.manual_seed(rank)
        for _ in range(3):
            optimizer.zero_grad()
            loss = model(torch.randn(64, 1024, device="cuda")).square().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    report = {"losses": losses, "pooled_bytes": tenure.device_pool(rank).stats().allocated_bytes}
    Path(f"rank{rank}.json").write_text(json.dumps(report))
    distributed.destroy_process_group()
