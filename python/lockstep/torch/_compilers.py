"""Sets up the backend that follows lockstep, so that it keeps the order that it is given."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch import fx

from lockstep import _binary
from lockstep._results import Error

Compiled = Callable[..., Any]

# Inductor's settings that move or merge collectives, by each rank's own judgement.
_REORDERING = (
    "reorder_for_locality",
    "reorder_for_compute_comm_overlap",
    "aten_distributed_optimizations.enable_overlap_scheduling",
    "bucket_all_gathers_fx",
    "bucket_all_reduces_fx",
    "bucket_reduce_scatters_fx",
)
# It is on by default, and sinks a collective that is not yet waited for to its first use.
_KEEPING = {"reorder_for_locality": False}


class Compiler:
    """A backend, as torch.compile wraps it, and the call that compiles with it."""

    def __init__(self, backend: Any, call: Callable[..., Compiled] | None = None) -> None:
        self._backend, self._call = backend, call or backend

    @classmethod
    def named(cls, backend: Any, mode: str | None = None, options: dict[str, Any] | None = None) -> "Compiler":
        if backend == "inductor":
            return cls(torch._TorchCompileInductorWrapper(mode, options, None))
        return cls(torch._TorchCompileWrapper(backend, mode, options, None))

    def reordering(self) -> list[str]:
        """Returns the settings under which it may reorder collectives."""
        if not isinstance(self._backend, torch._TorchCompileInductorWrapper):
            return []
        with torch._inductor.config.patch(_KEEPING):
            config = self._backend.get_compiler_config()
        return [name for name in _REORDERING if config.get(name, False) not in (False, "none")]

    def vet(self, *, moved: bool) -> None:
        """If any rank's nodes have `moved`, the ranks' graphs differ, and a pass may well treat them differently."""
        if not (settings := " and ".join(self.reordering())):
            return
        if moved:
            raise Error(
                f"lockstep has moved collectives into one order, which Inductor may undo with {settings} set. "
                "Turn that off, or write the collectives in one order on every rank."
            )
        _binary.warn(f"with {settings} set, Inductor may reorder collectives after lockstep has checked them")

    def compile(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Compiled:
        return self._call(module, inputs)

    def compile_in_order(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Compiled:
        # A patch reaches Inductor through a backend of the user's too.
        with torch._inductor.config.patch(_KEEPING):
            return self._call(module, inputs)
