"""Make every rank launch its collectives in one order.

`verify` and `rewrite` take graph files. `lockstep.tensorflow`, `lockstep.torch`
and `lockstep.jax` take live graphs, and each imports its framework on first use.
"""

import importlib
from types import ModuleType

from lockstep._files import rewrite, verify
from lockstep._results import Edge, Error, Finding, LockstepWarning, Node, Plan, Report, Suspect, UnsafeError

__all__ = [
    "Edge",
    "Error",
    "Finding",
    "LockstepWarning",
    "Node",
    "Plan",
    "Report",
    "Suspect",
    "UnsafeError",
    "rewrite",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("jax", "tensorflow", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
