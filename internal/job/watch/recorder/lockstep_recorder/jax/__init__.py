"""The recorder's hooks for JAX. A call is one execution of a module whose collectives reach another process.

    dispatch  the hooks that see each execution, on JAX's fast path too
    trial     whether those hooks fit this version of JAX
    calls     what is recorded of an execution
    modules   what is recorded of an executable
    peers     which processes its collectives join
    values    digests of the arguments that may decide whether a collective runs
    identity  what tells executions of one module apart
    progress  how far the devices have got, and which threads wait for them
"""

from __future__ import annotations

from typing import Any

_dispatch: Any = None


def attach(module: Any) -> None:
    """Is called with JAX's dispatcher, before any function is jitted, and then with `jax` itself."""
    global _dispatch
    if module.__name__ != "jax":
        from .dispatch import Dispatch

        _dispatch = Dispatch(module)
    else:
        from .calls import Jax

        Jax(_dispatch)
