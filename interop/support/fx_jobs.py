"""A pytest plugin that runs fx graphs as real gloo jobs. Tests import it too, so PYTEST_DONT_REWRITE."""

import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
import torch
import torch._dynamo
import torch._inductor.config
import torch.distributed as dist
from torch.fx.experimental.proxy_tensor import make_fx

C10D = torch.ops._c10d_functional
CAPTURES = ["make_fx", "make_fx real", "export", "compile"]

Function = Callable[..., Any]


@pytest.fixture
def job(lockstep: ModuleType, tmp_path: Path) -> Function:
    """Runs main(rank) in a forked process for each rank, and returns what each returns or lockstep raises."""
    context = multiprocessing.get_context("fork")

    def file_store() -> dist.Store:
        return dist.FileStore(str(tmp_path / "store"), -1)

    def rank_main(main: Function, rank: int, size: int, store: Function, results: Any) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        torch._inductor.config.compile_threads = 1
        dist.init_process_group("gloo", store=store(), rank=rank, world_size=size)
        try:
            result = main(rank)
        except (Exception, pytest.fail.Exception) as error:
            result = getattr(error, "inner_exception", error)
            if not isinstance(result, lockstep.Error):
                result = AssertionError(traceback.format_exc())
        results.put((rank, result))
        context.Event().wait()  # a peer may still be using the connection

    def run(main: Function, size: int = 2, store: Function = file_store) -> list[Any]:
        results, found = context.Queue(), {}
        ranks = [context.Process(target=rank_main, args=(main, rank, size, store, results)) for rank in range(size)]
        for process in ranks:
            process.start()
        try:
            while len(found) < size:
                rank, found[rank] = results.get(timeout=90)
                if isinstance(found[rank], AssertionError):
                    raise found[rank]
        finally:
            for process in ranks:
                process.kill()
                process.join()
        return [found[rank] for rank in range(size)]

    return run


@pytest.fixture
def ordered(lockstep: ModuleType) -> Function:
    """Captures step(a, b), serializes it, and returns something to call in its place."""

    def capture(how: str, step: Function, *inputs: torch.Tensor) -> Function:
        if how == "compile":
            return torch.compile(step, backend="lockstep", options={"backend": "eager"}, fullgraph=True)
        copies = [x.clone() for x in inputs]
        if how == "export":
            module = type("Step", (torch.nn.Module,), {"forward": lambda _, a, b: step(a, b)})()
            return lockstep.torch.serialize(torch.export.export(module, tuple(copies)).module())
        return lockstep.torch.serialize(make_fx(step, tracing_mode="real" if "real" in how else "fake")(*copies))

    return capture


def total(x: torch.Tensor, group: str = "0") -> torch.Tensor:
    return C10D.wait_tensor(C10D.all_reduce(x, "sum", group))


def inputs(rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.full((4,), rank + 1.0), torch.full((4,), 100 * (rank + 1.0))


def in_turn(rank: int, first: Function, second: Function) -> tuple[Any, Any]:
    """Returns both results, which odd ranks compute in the other order."""
    return (second(), first())[::-1] if rank % 2 else (first(), second())


def swapped(rank: int, groups: tuple[str, str] = ("0", "0")) -> Function:
    return lambda a, b: in_turn(rank, lambda: total(a * 2, groups[0]), lambda: total(b * 2, groups[1]))


def firsts(tensors: Iterable[torch.Tensor]) -> list[float]:
    return [t.flatten()[0].item() for t in tensors]
