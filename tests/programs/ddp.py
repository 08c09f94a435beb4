"""Usage: ddp.py PHASE ITERATIONS WORK_MS SLOW_RANK LOST_MS [STALLED_ITERATION...]

Trains with DistributedDataParallel on gloo, under srun or torchrun. One rank loses time in the range PHASE: in the
given iterations, or else in all. Each worker writes its pid to the file pid.RANK.
"""
import os
import sys
import time
from pathlib import Path

import nvtx
import torch

phase = sys.argv[1]
iterations, work_ms, slow_rank, lost_ms, *stalls = map(int, sys.argv[2:])
os.environ.setdefault("RANK", os.environ["SLURM_PROCID"])
os.environ.setdefault("WORLD_SIZE", os.environ["SLURM_NTASKS"])
rank = int(os.environ["RANK"])


def collate(samples: list[torch.Tensor]) -> torch.Tensor:
    with nvtx.annotate("collate"):
        return torch.stack(samples)


def lose_time(name: str, iteration: int) -> None:
    if (name, rank) == (phase, slow_rank) and (not stalls or iteration in stalls):
        time.sleep(lost_ms / 1000)


Path(f"pid.{rank}").write_text(str(os.getpid()))
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batches = iter(torch.utils.data.DataLoader(torch.randn(iterations * 8, 64), 8, num_workers=1, collate_fn=collate))
for iteration in range(iterations):
    with nvtx.annotate(f"step {iteration}"):
        with nvtx.annotate("data"):
            batch = next(batches)
            lose_time("data", iteration)
        with nvtx.annotate("forward"):
            loss = model(batch).square().mean()
            time.sleep(work_ms / 1000)
            lose_time("forward", iteration)
        with nvtx.annotate("backward"):
            loss.backward()
        with nvtx.annotate("optimizer"):
            optimizer.step()
            optimizer.zero_grad()
            lose_time("optimizer", iteration)
torch.distributed.destroy_process_group()
