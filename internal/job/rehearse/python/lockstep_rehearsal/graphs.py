"""CUDA graphs. A capture runs its ops, keeps them and undoes them. A replay runs them again, collectives included."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from . import marks, streams


class CUDAGraph:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._steps: list[tuple[Any, Any, Any, Any]] = []
        self._before: dict[Any, Any] = {}  # a copy of each storage, from when the capture first used it

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        self._steps, streams.capture = [], self

    def capture_end(self) -> None:
        streams.capture = None
        with marks.plain():
            for storage, before in self._before.items():
                if storage.nbytes() == before.nbytes():
                    storage.copy_(before)
        self._before.clear()

    def record(self, func: Any, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
        streams.capture = None
        for tensor in tree_leaves((args, kwargs)):
            for storage in marks.storages(tensor) if isinstance(tensor, torch.Tensor) else ():
                if storage not in self._before and not storage.mark & marks.HOLLOW:
                    self._before[storage] = storage.clone()
        try:
            result = run()
        finally:
            streams.capture = self
        self._steps.append((func, args, kwargs, result))
        return result

    def replay(self) -> None:
        with torch.no_grad(), torch._C._DisableAutocast():
            for func, args, kwargs, result in self._steps:
                for kept, fresh in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                    if isinstance(fresh, torch.ScriptObject):
                        torch.distributed.Work.unbox(fresh).wait()
                    elif isinstance(kept, torch.Tensor) and kept is not fresh:
                        kept.data.copy_(fresh)

    def reset(self) -> None:
        self._steps = []

    def pool(self) -> tuple[int, int]:
        return 0, 0

    def instantiate(self) -> None:
        pass

    def enable_debug_mode(self) -> None:
        pass

    def debug_dump(self, debug_path: str) -> None:
        pass

    def register_generator_state(self, generator: Any) -> None:
        pass


@contextlib.contextmanager
def graph(cuda_graph: CUDAGraph, *args: Any, **kwargs: Any) -> Iterator[None]:
    cuda_graph.capture_begin()
    try:
        yield
    finally:
        cuda_graph.capture_end()


def functions() -> dict[str, Any]:
    """Returns those of torch.cuda."""
    return {
        "CUDAGraph": CUDAGraph,
        "graph": graph,
        "graph_pool_handle": lambda: (0, 0),
        "is_current_stream_capturing": lambda: streams.capture is not None,
        "make_graphed_callables": lambda callables, *args, **kwargs: callables,
    }
