"""Sets up the backend that follows lockstep, so that it keeps the order that it is given."""

from typing import Any

import torch

from lockstep import _binary

# Inductor's settings that move or merge collectives, by each rank's own judgement.
_REORDERING = (
    "reorder_for_locality",
    "reorder_for_compute_comm_overlap",
    "aten_distributed_optimizations.enable_overlap_scheduling",
    "bucket_all_gathers_fx",
    "bucket_all_reduces_fx",
    "bucket_reduce_scatters_fx",
)


def compiler(backend: Any, mode: str | None, options: dict[str, Any], *, ordered: bool) -> Any:
    if backend != "inductor":
        return torch._TorchCompileWrapper(backend, mode, options, None)
    if ordered:
        # It is on by default, and sinks a collective that is not yet waited for to its first use.
        options = {"reorder_for_locality": False} | options
    inductor = torch._TorchCompileInductorWrapper(mode, options, None)
    config = inductor.get_compiler_config() if ordered else {}
    if on := [name for name in _REORDERING if config.get(name, False) not in (False, "none")]:
        _binary.warn(f"with {' and '.join(on)} set, Inductor may undo the order that lockstep gives it")
    return inductor
