"""A pytest plugin that runs fx graphs as real gloo jobs. Tests import it too, so PYTEST_DONT_REWRITE."""

import contextlib
import multiprocessing
import os
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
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


class Ranks:
    """Forked processes that form one gloo job, and each run the functions that they are sent."""

    def __init__(self, lockstep: ModuleType, size: int, store: Function, run: Function) -> None:
        context = multiprocessing.get_context("fork")
        self._results = context.Queue()
        self._tasks = [context.SimpleQueue() for _ in range(size)]
        self._processes = [
            context.Process(target=self._serve, args=(lockstep, rank, store, run)) for rank in range(size)
        ]
        for process in self._processes:
            process.start()

    def _serve(self, lockstep: ModuleType, rank: int, store: Function, run: Function) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        torch._inductor.config.compile_threads = 1
        dist.init_process_group("gloo", store=store(), rank=rank, world_size=len(self._tasks))
        while True:  # until it is killed, since a peer may still be using the connection
            task = self._tasks[rank].get()
            try:
                result = run(rank, *task)
            except (Exception, pytest.fail.Exception) as error:
                result = getattr(error, "inner_exception", error)
                if not isinstance(result, lockstep.Error):
                    result = AssertionError(traceback.format_exc())
            self._results.put((rank, result))

    def ask(self, *task: Any) -> list[Any]:
        """Returns what each rank returns or lockstep raises."""
        for tasks in self._tasks:
            tasks.put(task)
        found = {}
        while len(found) < len(self._tasks):
            rank, found[rank] = self._results.get(timeout=90)
            if isinstance(found[rank], AssertionError):
                raise found[rank]
        return [found[rank] for rank in sorted(found)]

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()


def file_store(folder: Path) -> Function:
    return lambda: dist.FileStore(str(folder / "store"), -1)


@pytest.fixture
def job(lockstep: ModuleType, tmp_path: Path) -> Function:
    """Runs main(rank) in a new process for each rank."""

    def run(main: Function, size: int = 2, store: Function | None = None) -> list[Any]:
        with contextlib.closing(Ranks(lockstep, size, store or file_store(tmp_path), main)) as ranks:
            return ranks.ask()

    return run


@pytest.fixture(scope="session")
def pair(lockstep: ModuleType, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Function]:
    """Runs main(Rank, *args), which must be a module's own function, on two processes that tests share."""
    running: list[Ranks] = []

    def in_new_group(rank: int, main: Function, *args: Any) -> Any:
        torch.compiler.reset()
        return main(Rank(rank, dist.new_group()), *args)

    def run(main: Function, *args: Any) -> list[Any]:
        store = file_store(tmp_path_factory.mktemp("pair"))
        ranks = running.pop() if running else Ranks(lockstep, 2, store, in_new_group)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(ranks.close)
            results = ranks.ask(main, *args)
            on_failure.pop_all()
        running.append(ranks)
        return results

    yield run
    for ranks in running:
        ranks.close()


class Rank:
    """One side of a pair, with a group that no other test has used."""

    def __init__(self, rank: int, group: dist.ProcessGroup) -> None:
        self.rank, self.group, self.name = rank, group, group.group_name
        self.a, self.b = inputs(rank)

    def options(self, **options: Any) -> dict[str, Any]:
        return {"backend": "eager", "group": self.group, "timeout": 30} | options

    def compile(self, step: Function, **options: Any) -> Function:
        return torch.compile(step, backend="lockstep", options=self.options(**options))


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


def sums(a: torch.Tensor, b: torch.Tensor, flip: bool, group: str) -> tuple[torch.Tensor, torch.Tensor]:
    return in_turn(flip, lambda: total(a, group), lambda: total(b, group))


def refusal(call: Function, *args: Any) -> str:
    """Returns the text of the error that lockstep must raise."""
    with pytest.raises(Exception) as raised:  # Dynamo wraps what a backend raises
        call(*args)
    error = getattr(raised.value, "inner_exception", raised.value)
    if not type(error).__module__.startswith("lockstep"):
        raise raised.value
    return str(error)


@contextlib.contextmanager
def warned() -> Iterator[list[str]]:
    """Gives a list, which holds lockstep's warnings once the block has ended."""
    found: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield found
    found += [str(w.message) for w in caught if w.category.__name__ == "LockstepWarning"]
