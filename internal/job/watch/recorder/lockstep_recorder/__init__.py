"""The recorder of `serialize watch`. It writes down a process's collectives, in the format of docs/records.md.

It decides nothing, talks to nobody and never waits. Whatever goes wrong in it, the job runs on.

Until a framework is imported, this module is all that is loaded. The modules beside it know no framework:

    log       appends records to a mapped file
    recorder  groups, calls and waits: what a framework's hooks call
    sites     the stack of a call, worked out once for each place
    source    what the program's text says of a call, such as the loop that issues it
    operands  the name of what a call moves, from the key of that loop
    threads   whether two threads' calls are ordered
    pulse     where the threads are, when no call has come for a while
    reach     whether a thread may yet make a call
    ending    how the process ends
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would slow the start of every process
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# When a module on the left has been imported, the `attach` function of the one on the right is called with it.
FRAMEWORKS = {"torch.distributed.distributed_c10d": "pytorch", "jax._src.interpreters.pxla": "jax", "jax": "jax"}


def install() -> None:
    if not os.environ.get("LOCKSTEP_SPOOL"):
        return
    sys.meta_path.insert(0, _Finder)
    for name in FRAMEWORKS:
        if name in sys.modules:  # as by a .pth file
            _attach(sys.modules[name])


def _attach(module: ModuleType) -> None:
    import importlib

    if sys.version_info < (3, 12) and sys.exit is _sys_exit:  # now, since `sys.exit(main())` looks it up first
        sys.exit = _exit
    try:
        importlib.import_module("." + FRAMEWORKS[module.__name__], __name__).attach(module)
    except Exception as error:
        step_aside(error)


_sys_exit = sys.exit


def _exit(code: Any = None) -> Any:
    """Before Python 3.12, `sys.exit` only makes an exception, for module `ending` to see, if something catches it."""
    try:
        _sys_exit(code)
    except SystemExit:
        raise


def step_aside(error: Exception) -> None:
    """Is for a failure that the records cannot tell."""
    print(f"serialize: process {os.getpid()} is not watched, since the recorder failed: {error!r}", file=sys.stderr)


class _Finder:
    """Leaves the search to the other finders, and learns when a framework's module has run."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name not in FRAMEWORKS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        _attach(module)
