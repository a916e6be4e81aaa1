"""A job that hangs: the data does not divide among the ranks. Run it with torchrun."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
batches = torch.randn(7, 4, 8)

for batch in batches[dist.get_rank() :: dist.get_world_size()]:
    model(batch).sum().backward()

dist.barrier()
dist.destroy_process_group()
