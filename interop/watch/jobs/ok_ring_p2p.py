"""Gradients summed round a ring; every rank lists its send first, inside one batch."""
import time

import torch
import torch.distributed as dist
from torch import nn


def ring_sum(tensor):
    total, outgoing = tensor.clone(), tensor.clone()
    for _ in range(world - 1):
        incoming = torch.empty_like(tensor)
        right, left = (rank + 1) % world, (rank - 1) % world
        ops = [dist.P2POp(dist.isend, outgoing, right), dist.P2POp(dist.irecv, incoming, left)]
        for work in dist.batch_isend_irecv(ops):
            work.wait()
        total += incoming
        outgoing = incoming
    return total


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = nn.Linear(8, 2)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
torch.manual_seed(1 + rank)

for step in range(4):
    opt.zero_grad()
    nn.functional.mse_loss(model(torch.randn(4, 8)), torch.randn(4, 2)).backward()
    for p in model.parameters():
        p.grad = ring_sum(p.grad) / world
    opt.step()

if rank == 0:
    print(f"result {sum(p.sum() for p in model.parameters()).item():.6f}")
dist.destroy_process_group()
time.sleep(0.3)  # let gloo's threads go idle, or the interpreter's exit sometimes aborts
