"""Times what `serialize watch` adds to a call, and to a step of DDP and of FSDP on two gloo ranks."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

WATCH = [os.environ.get("SERIALIZE", "serialize"), "watch", "--"]
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
# Left to itself, malloc gives memory back in a pattern that differs from process to process, by some percent of a step.
ENVIRONMENT.update(MALLOC_TRIM_THRESHOLD_=str(4 << 30), MALLOC_MMAP_THRESHOLD_=str(32 << 20))
TURNS = 60


def serve(what: str, rank: int, size: int, path: str) -> None:
    """Does a little work for each line of input, and prints the seconds that each call or step of it took."""
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo", init_method="file://" + path, rank=rank, world_size=size)
    model = torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(6)))
    if what == "DDP":
        model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=3)
    elif what == "FSDP":
        mesh = init_device_mesh("cpu", (size,))
        for module in [*model, model]:
            fully_shard(module, mesh=mesh)
    optimizer, batch, small = torch.optim.AdamW(model.parameters()), torch.randn(4, 64, 256), torch.ones(256)

    def call(depth: int = 10) -> None:
        return call(depth - 1) if depth else dist.all_reduce(small)

    def step() -> None:
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    work, times = (call, 1000) if what == "call" else (step, 1)
    for _ in sys.stdin:
        start = time.perf_counter(), time.thread_time()
        for _ in range(times):
            work()
        print((time.perf_counter() - start[0]) / times, (time.thread_time() - start[1]) / times, flush=True)
    dist.destroy_process_group()


def take_turns(what: str, size: int, prefixes: list[list[str]]) -> list[list[list[float]]]:
    """Runs a job under each prefix. They take turns, since a machine's speed drifts by more than is measured."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def start(prefix: list[str], rank: int, job: int) -> Any:
            record = ["--record", folder + "/records"] if prefix is WATCH else []
            words = [*prefix[:2], *record, *prefix[2:], sys.executable, __file__, what, rank, size, f"{folder}/{job}"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            return stack.enter_context(subprocess.Popen([str(w) for w in words], env=ENVIRONMENT, **pipes))

        jobs = [[start(prefix, rank, job) for rank in range(size)] for job, prefix in enumerate(prefixes)]
        times: list[list[list[float]]] = [[] for _ in jobs]
        for _ in range(TURNS):
            for ranks, found in zip(jobs, times, strict=True):
                for process in ranks:
                    process.stdin.write(b"\n")
                lines = [process.stdout.readline() for process in ranks]
                found.append([float(word) for word in lines[0].split()])
        for process in [process for ranks in jobs for process in ranks]:
            process.stdin.close()
    return [found[3:] for found in times]


def main() -> None:
    ways = take_turns("call", 1, [[], ["env", "TORCH_DISTRIBUTED_DEBUG=DETAIL"], WATCH])
    plain, detail, watched = (min(wall for wall, _ in way) * 1e6 for way in ways)
    print(f"a call takes {plain:.1f} us; DETAIL adds {detail - plain:.1f} us, and watch {watched - plain:.1f} us")
    for what in "DDP", "FSDP":
        without, under = take_turns(what, 2, [[], WATCH])
        wall, cpu = (statistics.median(b[i] / a[i] for a, b in zip(without, under, strict=True)) for i in (0, 1))
        step = statistics.median(wall for wall, _ in without) * 1e3
        print(f"a step of {what} takes {step:.0f} ms; watch adds {wall - 1:.1%}, and {cpu - 1:.1%} to its CPU time")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
    else:
        main()
