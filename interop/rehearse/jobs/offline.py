"""A script that goes on where the test's server cannot be reached, and then has a fault."""

import contextlib
import socket
import sys
import urllib.request

import torch
import torch.distributed as dist

server = "127.0.0.1", int(sys.argv[1])


def fetches() -> None:
    with contextlib.suppress(OSError):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{server[1]}")  # fault


def fetches_in_a_worker() -> None:
    def collate(batch: list) -> list:
        try:
            socket.create_connection(server).close()  # fault
        except OSError:
            return []
        return batch

    list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate))


dist.init_process_group("nccl")
if dist.get_rank() == 1:
    fetches()
    fetches_in_a_worker()
dist.all_reduce(torch.ones(1 + dist.get_rank(), device="cuda"))
