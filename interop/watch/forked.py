"""Runs scenarios as the ranks of a job: forked.py MODULE RANKS NAME...

PyTorch is imported once and then forked, which takes a fraction of torchrun's time. As torchrun does, this ends the
other ranks when one fails.
"""

import datetime
import importlib
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist


def be_rank(rank: int, size: int, path: str, scenarios: list) -> None:
    torch.manual_seed(0)
    timeout = datetime.timedelta(seconds=int(os.environ.get("TIMEOUT", "120")))
    dist.init_process_group("gloo", init_method=f"file://{path}", rank=rank, world_size=size, timeout=timeout)
    for scenario in scenarios:
        scenario(rank)
    time.sleep(0.1)  # PyTorch 2.4 hangs if it destroys a group whose thread has yet to let go of a tensor
    dist.destroy_process_group()


def main(module: str, size: str, *names: str) -> int:
    scenarios = [getattr(importlib.import_module(module), name) for name in names]
    here = [int(rank) for rank in os.environ["HERE"].split(",")] if "HERE" in os.environ else range(int(size))
    with tempfile.TemporaryDirectory() as folder:
        path = os.environ.get("MEET_AT", folder + "/store")
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=be_rank, args=(rank, int(size), path, scenarios)) for rank in here]
        for process in ranks:
            process.start()
        while any(p.is_alive() for p in ranks) and not any(p.exitcode for p in ranks):
            time.sleep(0.1)
        failed = any(p.exitcode for p in ranks)
        for process in ranks:
            process.terminate()
        for process in ranks:
            process.join()
    return 9 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
