"""Every collective gives the right values, in gloo's groups and NCCL's. It needs 4 ranks, 2 on each machine."""

import os
import random
import threading
import time
from datetime import timedelta

import numpy as np
import parts
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("cpu:gloo,cuda:nccl")
rank, world = dist.get_rank(), dist.get_world_size()
DEVICES = "cpu", "cuda"
Op = dist.ReduceOp


def everyones(value: object) -> list:
    values = [None] * world
    dist.all_gather_object(values, value)
    return values


def check_environment() -> None:
    names = "RANK", "LOCAL_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "WORLD_SIZE"
    assert everyones([int(os.environ[name]) for name in names]) == [[r, r % 2, r // 2, 2, 2, 4] for r in range(4)]
    assert len(set(everyones(os.getpid()))) == world


def check_ranks_share_no_randomness() -> None:
    for draw in random.random(), np.random.rand(), torch.rand(2), torch.rand(2, device="cuda"), hash("loss"):
        assert len(set(everyones(str(draw.tolist() if torch.is_tensor(draw) else draw)))) == world


def check_reductions() -> None:
    expected = [(Op.SUM, 10), (Op.PRODUCT, 24), (Op.MIN, 1), (Op.MAX, 4)]
    for device in DEVICES:
        for dtype in torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.uint8:
            for op, total in expected + ([(Op.AVG, 2.5)] if dtype.is_floating_point else [(Op.BXOR, 4)]):
                x = torch.full((3, 70), rank + 1, dtype=dtype, device=device).t()
                dist.all_reduce(x, op)
                assert (x == total).all(), (dtype, op, x)
    flags = torch.tensor([rank == 2, False])
    dist.all_reduce(flags)
    assert flags.tolist() == [True, False]
    sparse = torch.eye(4)[rank].to_sparse()
    dist.all_reduce(sparse)
    assert sparse.to_dense().tolist() == [1] * 4


def check_rooted() -> None:
    for device in DEVICES:
        x = torch.tensor([rank], device=device)
        dist.broadcast(x, 2)
        assert x.item() == 2
        dist.reduce(x, 1)
        assert x.item() == (8 if rank == 1 else 2)
        pieces = [torch.tensor([10 + r], device=device) for r in range(world)] if rank == 3 else None
        dist.scatter(x, pieces, src=3)
        assert x.item() == 10 + rank
        dist.gather(x * 2, pieces, dst=3)
        assert rank != 3 or torch.cat(pieces).tolist() == [20, 22, 24, 26]


def check_blocks() -> None:
    for device in DEVICES:
        mine, out = torch.arange(4, device=device) + 10 * rank, torch.empty(16, dtype=torch.long, device=device)
        dist.all_gather_into_tensor(out, mine)
        assert out.tolist() == [10 * r + i for r in range(4) for i in range(4)]
        dist.reduce_scatter_tensor(out[:1], mine)
        assert out[0] == 60 + 4 * rank
        dist.reduce_scatter(out[:1], list(mine.split(1)), Op.MAX)
        assert out[0] == 30 + rank
        dist.all_to_all_single(out[:4], mine)
        assert out[:4].tolist() == [10 * r + rank for r in range(4)]
        got = torch.empty(4 * rank, device=device)
        dist.all_to_all_single(got, torch.full((6,), float(rank), device=device), [rank] * 4, [0, 1, 2, 3])
        assert got.tolist() == [r for r in range(4) for _ in range(rank)]
        a, b = functional.all_gather_into_tensor_coalesced([mine[:1], mine[1:3]], dist.group.WORLD)
        assert (a.tolist(), b.tolist()) == ([0, 10, 20, 30], [1, 2, 11, 12, 21, 22, 31, 32])


def check_subgroups() -> None:
    own, _ = dist.new_subgroups(2)
    x = torch.tensor(rank, device="cuda")
    dist.all_reduce(x, group=own)
    assert x.item() == (1 if rank < 2 else 5)
    dist.monitored_barrier(dist.new_group(backend="gloo"))


def check_transfers() -> None:
    for device in DEVICES:
        out, back = torch.tensor([rank], device=device), torch.tensor([-1], device=device)
        ring = [dist.P2POp(dist.isend, out, (rank + 1) % world), dist.P2POp(dist.irecv, back, (rank - 1) % world)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        assert back.item() == (rank - 1) % world
    if rank:
        dist.send(torch.tensor([rank]), 0, tag=7)
    else:
        x = torch.tensor([0])
        assert sorted((dist.recv(x, tag=7), x.item()) for _ in range(3)) == [(1, 1), (2, 2), (3, 3)]


def check_what_only_gloo_allows() -> None:
    """Its groups do not wait for each other, nor does a receive for the send before it."""
    groups = [dist.new_group(backend="gloo") for _ in range(2)]
    for work in [dist.all_reduce(torch.ones(1), group=g, async_op=True) for g in groups[:: 1 if rank else -1]]:
        work.wait()
    for work in dist.isend(torch.ones(1), rank ^ 1), dist.irecv(torch.ones(1), rank ^ 1):
        work.wait()


def check_a_rank_that_is_busy_is_no_hang() -> None:
    """All ranks have an unfinished call, and all but one wait, while that one sleeps or waits for a thread."""
    side = dist.new_group(backend="gloo")
    first = dist.all_reduce(torch.ones(1), group=side, async_op=True) if rank == 0 else None
    if rank == 0:
        time.sleep(0.4)
        loader = threading.Thread(target=time.sleep, args=(0.4,))
        loader.start()
        loader.join()
        try:
            first.wait(timedelta(seconds=0.3))
            raise AssertionError("the call has not met, and did not time out")
        except RuntimeError:
            pass
    dist.barrier()
    (first or dist.all_reduce(torch.ones(1), group=side, async_op=True)).wait()


def check_ddp_hooks() -> None:
    for device in DEVICES:
        low_rank = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=0.1)
        for state, hook in (None, default_hooks.fp16_compress_hook), (low_rank, powerSGD_hook.powerSGD_hook):
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).to(device))
            model.register_comm_hook(state, hook)
            for _ in range(3):
                model.zero_grad()
                model(torch.full((1, 8), float(rank), device=device)).sum().backward()
                assert torch.allclose(model.module.weight.grad, torch.tensor(1.5), atol=0.01)


parts.run(globals())
