"""A small PyTorch training loop with an NVTX range for each iteration. It prints one line of JSON.

With --probe it only says whether PyTorch works, and where its cuBLAS is.
"""

import json
import pathlib
import sys
import time

import torch
from torch.cuda import nvtx

WARM_UP = 5
ITERATIONS = 200


def cublas_folder() -> str | None:
    mapped = (line.split()[-1] for line in pathlib.Path("/proc/self/maps").read_text().splitlines())
    return next((str(pathlib.Path(path).parent) for path in mapped if "/libcublas.so" in path), None)


def train(device: str) -> float:
    """Returns the seconds that the iterations after the warm-up took."""
    width, batch = (4096, 1024) if device == "cuda" else (64, 16)
    torch.manual_seed(0)
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(width, width), torch.nn.GELU())]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    data, target = torch.randn(batch, width), torch.randn(batch, width, device=device)

    def run(name: str, count: int) -> None:
        for _ in range(count):
            with nvtx.range(name):
                with nvtx.range("forward"):
                    loss = torch.nn.functional.mse_loss(model(data.to(device)), target)
                with nvtx.range("backward"):
                    optimizer.zero_grad()
                    loss.backward()
                with nvtx.range("optimizer"):
                    optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()

    run("warm-up", WARM_UP)
    start = time.perf_counter()
    run("iteration", ITERATIONS)
    return time.perf_counter() - start


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # A build without CUDA has no NVTX either, and fails here.
    nvtx.mark("start")
    seconds = 0.0 if "--probe" in sys.argv else train(device)
    facts = {"torch": torch.__version__, "device": device, "cublas": cublas_folder()}
    print("train:", json.dumps(facts | {"iterations": ITERATIONS, "seconds": seconds}))


main()
