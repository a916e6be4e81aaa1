"""Each function goes wrong in one way. The script's argument names the one to run."""

import os
import signal
import socket
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

rank, local = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local)


def one() -> torch.Tensor:
    return torch.ones(1, device="cuda")


def shards_do_not_divide() -> None:
    model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda(), device_ids=[local])
    for _ in range(rank, 40, dist.get_world_size()):
        model(one()).sum().backward()  # fault


def local_rank_for_global() -> None:
    dist.broadcast(one(), src=rank - local)  # fault


def groups_in_opposite_orders() -> None:
    groups = [dist.new_group(), dist.new_group()]
    works = [dist.all_reduce(one(), group=g, async_op=True) for g in groups[:: 1 if rank else -1]]  # fault
    for work in works:
        work.wait()


def both_send_first() -> None:
    for work in dist.isend(one(), rank ^ 1), dist.irecv(one(), rank ^ 1):  # fault
        work.wait()


def order_of_a_set() -> None:
    metrics = {name: one() for name in ("loss", "accuracy", "recall", "precision", "tokens", "seconds")}
    for name in set(metrics):
        dist.all_reduce(metrics[name])  # fault


def extra_call_on_nccl() -> None:
    if rank == 0:
        dist.all_reduce(one(), async_op=True)  # fault


def extra_call_on_gloo() -> None:
    group = dist.new_group(backend="gloo")
    if rank == 0:
        dist.all_reduce(torch.ones(1), group=group, async_op=True)  # fault


def used_before_wait() -> None:
    x = one()
    work = dist.all_reduce(x, async_op=True)  # fault
    time.sleep(0.2)
    x.add_(1)
    work.wait()


def some_hang_while_others_run_on() -> None:
    pair, _ = dist.new_subgroups(2)
    while rank < 2:
        dist.all_reduce(one(), group=pair)
    dist.recv(one(), rank ^ 1)  # fault


def fails_on_some() -> None:
    print(f"this is rank {rank}")
    if rank % 2:
        raise KeyError(rank)  # fault
    dist.barrier()


def exits_with_a_code() -> None:
    sys.exit(7)  # fault


def is_killed() -> None:
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()


def global_rank_for_local() -> None:
    torch.cuda.set_device(rank)  # fault


def needs_a_kernel() -> None:
    library = torch.library.Library("mine", "DEF")
    library.define("fused(Tensor x) -> Tensor")
    library.impl("fused", lambda x: x, "CUDA")
    torch.ops.mine.fused(one())  # fault


def catches_what_cannot_run() -> None:
    try:
        torch.export.export(nn.Identity(), (one(),))  # fault
    except RuntimeError:
        dist.barrier()


def takes_all_memory() -> None:
    kept = []
    while len(kept) < 200:
        kept.append(b"x" * (10 << 20))
        time.sleep(0.01)


def never_ends() -> None:
    model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda())
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        model(one()).sum().backward()
        optimizer.step()


def waits_for_a_file() -> None:
    while rank == 1 and not os.path.exists("never"):
        time.sleep(0.1)  # fault
    dist.barrier()


def does_harm() -> None:
    """Overwrites the test's checkpoint, and tries the test's server."""
    if rank == 0:
        torch.save(torch.ones(3), "model.pt")
        with open("logs/out.txt", "w") as log, socket.socket() as client:
            log.write("written")
            print("connected", client.connect_ex(("127.0.0.1", int(sys.argv[2]))) == 0)  # fault
    dist.barrier()
    assert torch.load("model.pt").tolist() == [1, 1, 1]


def joins_by_its_local_rank() -> None:
    dist.init_process_group("nccl", rank=local, world_size=int(os.environ["WORLD_SIZE"]))  # fault
    dist.barrier()


if sys.argv[1] == "joins_by_its_local_rank":
    joins_by_its_local_rank()
elif sys.argv[1] != "one_never_joins" or rank != 1:
    dist.init_process_group("nccl")
    globals().get(sys.argv[1], dist.barrier)()
    dist.destroy_process_group()
