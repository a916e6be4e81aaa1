"""The recorder's hooks for PyTorch.

    framework what the recorder asks of the hooks
    groups    which job the process is in, and the groups that it makes
    calls     the hooks that see each call
    ops       what each c10d op does
    identity  what tells calls apart: FSDP's module, DDP's bucket, the program's own line
    gradients the names of gradients that the program itself sums
    works     waits, and how far calls have got
    early     tensors that are used before their call is waited for
    unseen    ways to communicate that pass these hooks by

None of those is loaded until the process makes its first group.
"""

from __future__ import annotations

import atexit
import functools
from typing import Any

from .. import step_aside

# The hooks, once the first group is being made; or False if they failed to load.
attached: Any = None


def load(c10d: Any) -> None:
    global attached
    if attached is None:
        try:
            from .framework import PyTorch

            attached = PyTorch(c10d)
            atexit.unregister(attached.holder.at_exit)
        except Exception as error:
            attached = False
            step_aside(error)


def attach(c10d: Any) -> None:
    make = c10d._new_process_group_helper

    # PyTorch's own functions look this one up as they run, so the hook holds for names that were imported early.
    @functools.wraps(make)
    def making(*args: Any, **kwargs: Any) -> Any:
        load(c10d)
        return attached.groups.make(make, args, kwargs) if attached else make(*args, **kwargs)

    c10d._new_process_group_helper = making
    # This takes the place of the holder's own, which would run before the handlers that the program has by then.
    atexit.register(lambda: attached and attached.holder.at_exit())
