"""One rank of a small PyTorch job, on NCCL if it may use a GPU, and otherwise on gloo.

usage: torch_job.py gpu|cpu healthy|faulty [DUMP_PREFIX [TIMEOUT_SECONDS]]
"""

import json
import os
import pickle
import statistics
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

where, health = sys.argv[1:3]
dump_prefix = sys.argv[3] if len(sys.argv) > 3 else None
timeout = timedelta(seconds=float(sys.argv[4]) if len(sys.argv) > 4 else 600)
on_gpu = where == "gpu" and torch.cuda.is_available() and dist.is_nccl_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")
rank = dist.get_rank()


def tell(**facts: object) -> None:
    if rank == 0:
        print(json.dumps(facts), flush=True)


def dump(patience: float = 0) -> None:
    """Writes the Flight Recorder's entries, after waiting that long for it to see them end."""
    recorder = getattr(torch._C._distributed_c10d, "_dump_nccl_trace" if on_gpu else "_dump_fr_trace", None)
    if not dump_prefix or not recorder:  # gloo has none before PyTorch 2.8
        return
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline and pickle.loads(recorder(True, False, True)).get("entries"):  # the active ones
        time.sleep(0.05)
    Path(f"{dump_prefix}{rank}").write_bytes(recorder())


def median_us(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(11):
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        if on_gpu:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / repeats * 1e6)
    return statistics.median(times)


def healthy() -> None:
    torch.manual_seed(rank)
    width = 1024 if on_gpu else 64
    layers = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4))).to(device)
    model = torch.nn.parallel.DistributedDataParallel(layers)
    x, small = torch.rand(width, width, device=device), torch.zeros(1, device=device)

    def step() -> None:
        model.zero_grad()
        model(x).square().mean().backward()

    step_us = median_us(step, 10 if on_gpu else 2)
    call_us = median_us(lambda: dist.all_reduce(small), 100 if on_gpu else 10)
    result = layers[0].weight.grad.abs().sum().item()
    dump(patience=5)
    tell(step_us=step_us, call_us=call_us, result=result)
    dist.destroy_process_group()


def faulty() -> None:
    """Each rank waits in another group."""
    x = torch.zeros(16, device=device)
    dist.all_reduce(x)
    groups = [dist.new_group(timeout=timeout), dist.new_group(timeout=timeout)]
    for group in groups:
        dist.all_reduce(x, group=group)
        x.sum().item()
    if dump_prefix and not on_gpu:  # NCCL's watchdog writes the dump itself
        threading.Timer(timeout.total_seconds() / 2, dump).start()
    for group in groups if rank == 0 else reversed(groups):
        dist.all_reduce(x, group=group)
        x.sum().item()


transport = "NCCL " + ".".join(map(str, torch.cuda.nccl.version())) if on_gpu else "gloo"
tell(version=torch.__version__, transport=transport)
{"healthy": healthy, "faulty": faulty}[health]()
