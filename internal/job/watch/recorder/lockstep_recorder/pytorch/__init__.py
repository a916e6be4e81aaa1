"""The recorder's hooks for PyTorch.

    groups    which job the process is in, and the groups that it makes
    calls     the hooks that see each call
    ops       what each c10d op does
    identity  what tells calls apart: FSDP's module, DDP's bucket, the program's own line
    works     waits, and how far calls have got
    early     tensors that are used before their call is waited for
    unseen    ways to communicate that pass these hooks by
"""

from __future__ import annotations

import os
import sys
from types import CodeType, FrameType
from typing import Any

import torch

from .. import sites
from ..recorder import Framework, Holder
from ..threads import Thread
from . import groups


class PyTorch(Framework):
    """Until the first group is made, PyTorch may be half imported, and only module `groups` is loaded."""

    def __init__(self) -> None:
        self.holder = Holder(self)
        self.groups: groups.Groups
        self.works: Any = None

    def hook(self) -> None:
        if self.works is None:
            from . import calls, unseen, works

            self.name = f"PyTorch {torch.__version__}"
            self.works = works.Works(self.holder)
            calls.Hooks(self.holder, self.groups, self.works)
            unseen.watch_functions()
            _hide_from_dynamo()

    def inspect(self, site: sites.Site, frame: FrameType, what: Any) -> None:
        from . import identity

        identity.inspect(site, frame, what[0])

    def tick(self) -> None:
        from . import unseen

        if self.works is not None and self.holder.recorder is not None:
            self.works.poll(self.holder.recorder, everything=True)
            unseen.look(self.holder.recorder)

    def waits(self, thread: Thread, frames: list[FrameType], idle: bool) -> dict[str, Any]:
        return dict(self.works.inferred(thread, frames, idle)) if self.works is not None else {}

    def behind(self) -> list[dict[str, int]]:
        return self.groups.behind()


def attach(c10d: Any) -> None:
    sites.framework_roots.append(os.path.dirname(torch.__file__) + os.sep)
    framework = PyTorch()
    framework.groups = groups.Groups(framework.holder, c10d, framework.hook)


def _hide_from_dynamo() -> None:
    """Under torch.compile, any function that is called with a tensor would be compiled, ours too."""
    frames = torch._C._dynamo.eval_frame

    def hide(code: CodeType) -> None:
        if hasattr(frames, "skip_code"):
            frames.skip_code(code)
        else:
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                hide(inner)

    package = __name__.partition(".")[0]
    for module in [m for name, m in list(sys.modules.items()) if name.startswith(package + ".")]:
        for value in list(vars(module).values()):
            if getattr(value, "__module__", None) == module.__name__:
                for member in vars(value).values() if isinstance(value, type) else [value]:
                    function = getattr(member, "__func__", member)
                    if hasattr(function, "__code__"):
                        hide(function.__code__)
