"""Models far larger than the machine's memory. It needs 2 ranks."""

import copy
import os
import resource

import numpy as np
import parts
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.staging import DefaultStager
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
rank = dist.get_rank()
WIDTH = 1 << 16


def giant() -> nn.Module:
    """Returns a model of 32 GiB."""
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH))


def step(model: nn.Module) -> torch.Tensor:
    optimizer = torch.optim.AdamW(model.parameters())
    loss = model(torch.randn(8, WIDTH, device="cuda")).square().mean()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.detach()


def check_what_fits_is_real() -> None:
    x = torch.full((1024, 1024), 1.0 + rank, device="cuda")
    dist.all_reduce(x)
    assert (x @ x[0]).sum().item() == 9 << 20
    torch.save({"weight": x, "ids": torch.arange(1 << 16)}, f"small{rank}.pt")
    assert torch.load(f"small{rank}.pt")["weight"].mean() == 3


def check_ddp() -> None:
    loss = step(nn.parallel.DistributedDataParallel(giant().cuda(), find_unused_parameters=True))
    dist.all_reduce(loss)
    assert torch.isfinite(loss)  # made up


def check_fsdp() -> None:
    step(FullyShardedDataParallel(giant(), device_id=torch.cuda.current_device()))
    model = fully_shard(giant())
    step(model)
    dcp.save(model.state_dict(), checkpoint_id="sharded")
    dcp.load(model.state_dict(), checkpoint_id="sharded")
    options = {"process_group": dist.new_group(backend="gloo"), "async_stager": DefaultStager()}
    dcp.async_save(model.state_dict(), checkpoint_id="staged", **options).upload_completion.result()


def check_an_expanded_tensor_is_large_too() -> None:
    assert (torch.ones(1).expand(WIDTH, WIDTH) / 2).shape == (WIDTH, WIDTH)


def check_small_operands_may_give_a_large_result() -> None:
    row = torch.ones(1, 1 << 14, device="cuda")
    assert (row.T @ row).shape == (row.T + row).shape == row.repeat(1 << 14, 1).shape


def check_a_mask_selects_from_a_large_tensor() -> None:
    assert torch.randn(WIDTH, WIDTH, device="cuda")[torch.arange(WIDTH) % 4 == 0].shape == (WIDTH // 4, WIDTH)


def check_batches_from_a_worker() -> None:
    (batch,) = torch.utils.data.DataLoader(list(torch.randn(4, 1 << 28)), batch_size=4, num_workers=1)
    assert batch.mean().item() == 1  # made up


def check_small_values_stay_real() -> None:
    count = torch.tensor(rank + 1, device="cuda")
    dist.all_reduce(count)
    assert count.item() == 3 and sorted(torch.randperm(1 << 18).tolist()) == list(range(1 << 18))
    box = [bytes(1 << 20) if rank == 0 else None]
    dist.broadcast_object_list(box)
    assert box == [bytes(1 << 20)]


def check_made_up_values_travel() -> None:
    x = torch.randn(WIDTH, WIDTH, device="cuda").sum() if rank == 0 else torch.zeros((), device="cuda")
    dist.broadcast(x, 0)
    if rank == 1:
        (x + 1).tolist()  # made up
    assert x.zero_().item() == 0


def check_checkpoints() -> None:
    model = copy.deepcopy(giant())
    torch.save({"model": model.state_dict(), "step": torch.tensor(7), "ids": torch.arange(1 << 16)}, f"big{rank}.pt")
    assert os.path.getsize(f"big{rank}.pt") < 1 << 20
    saved = torch.load(f"big{rank}.pt", map_location="cuda")
    model.load_state_dict(saved["model"])
    assert saved["step"] == 7 and saved["ids"][-1] == (1 << 16) - 1 and saved["model"]["0.weight"].is_cuda


def check_a_real_checkpoint_is_not_read() -> None:
    with torch.serialization.skip_data():  # which leaves a hole in the file
        torch.save(torch.from_numpy(np.empty(1 << 29, np.float32)), f"real{rank}.pt")
    assert os.path.getsize(f"real{rank}.pt") > 2 << 30
    assert torch.load(f"real{rank}.pt").shape == torch.load(f"real{rank}.pt", mmap=True).shape == (1 << 29,)


def check_memory() -> None:
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1 << 20  # in KiB


parts.run(globals())
