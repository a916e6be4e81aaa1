"""Whether the hooks fit this version of JAX.

They are private to it, and one that is no longer called would fail in silence. So before they are trusted with the
job, they must see each execution of a small computation on one local device.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from .dispatch import Dispatch, Listener

_CALLS = 3  # of each kind. All but the first can take the fast path.


class _Witness(Listener):
    def __init__(self) -> None:
        self.events: list[Any] = []

    def module_of(self, executable: Any) -> Any:
        return True

    def choose(self, module: Any, args: Sequence[Any]) -> Sequence[int]:
        return (0,)

    def before(self, module: Any, chosen: dict[int, Any]) -> None:
        self.events.append(("before", list(chosen)))

    def after(self, module: Any, results: Sequence[Any]) -> None:
        self.events.append(("after", len(results)))

    def bypassed(self) -> None:
        self.events.append("bypassed")


def fits(dispatch: Dispatch) -> bool:
    """Leaves the taps on if they work, and otherwise tries without the fast path."""
    for dispatch.taps in (True, False):
        witness = _Witness()
        # A new thread is free of the program's contexts, such as its mesh.
        thread = threading.Thread(target=_run, args=(dispatch, witness), daemon=True)
        thread.start()
        thread.join()
        if witness.events == [("before", [0]), ("after", 1)] * 2 * _CALLS:
            return True
    return False


def _run(dispatch: Dispatch, witness: _Witness) -> None:
    def lockstep_trial(flag: Any, x: Any) -> Any:
        return jax.lax.select(flag, x, jax.lax.add(x, x))

    dispatch.local.listener = witness
    try:
        with jax.transfer_guard("allow"), jax.no_tracing(False), jax.disable_jit(False), jax.log_compiles(False):
            args = np.ones(1, bool), jax.device_put(np.ones(1, np.int32), jax.local_devices()[0])
            jitted = jax.jit(lockstep_trial)
            for function in jitted, jitted.lower(*args).compile():
                for _ in range(_CALLS):
                    function(*args)
    except Exception as error:
        witness.events.append(error)
