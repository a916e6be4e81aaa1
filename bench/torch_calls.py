"""Times what the lockstep backend adds to each call of a compiled function, beside an all-reduce on gloo."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

import lockstep.torch

CALLS, RUNS = 2000, 7
C10D = torch.ops._c10d_functional


def step(a: torch.Tensor, b: torch.Tensor, second: bool) -> torch.Tensor:
    return C10D.wait_tensor(C10D.all_reduce(b if second else a, "sum", "0"))


def idle(*_: object) -> Callable[..., Any]:
    """A backend whose graphs do nothing, which leaves only the cost of calling them."""
    return lambda *args: args[:1]


def microseconds(call: Callable[..., Any], *args: object) -> float:
    runs = []
    for _ in range(RUNS):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(CALLS):
            call(*args)
        runs.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(runs)


def main() -> None:
    dist.init_process_group("gloo")
    args = torch.zeros(4), torch.zeros(4)
    ordered = torch.compile(step, backend=lockstep.torch.backend, options={"backend": idle})
    times = {"without lockstep": microseconds(torch.compile(step, backend=idle), *args, False)}
    torch.compiler.reset()
    times["one set of collectives"] = microseconds(ordered, *args, False)
    times["versions that differ"] = microseconds(ordered, *args, True)
    times["an all-reduce of 16 bytes"] = microseconds(step, *args, False)
    if dist.get_rank() == 0:
        print(*(f"{name}: {taken:.1f} µs" for name, taken in times.items()), sep="\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
