"""What the recorder asks of the hooks for PyTorch."""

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
    def __init__(self, c10d: Any) -> None:
        sites.framework_roots.append(os.path.dirname(torch.__file__) + os.sep)
        self.name = f"PyTorch {torch.__version__}"
        self.holder = Holder(self)
        self.groups = groups.Groups(self.holder, c10d, self.hook)
        self.works: Any = None

    def hook(self) -> None:
        """Loads the modules that depend most on PyTorch's version, so that the records can say if they do not fit."""
        if self.works is None:
            from . import calls, unseen, works

            self.works = works.Works(self.holder)
            calls.Hooks(self.holder, self.groups, self.works)
            unseen.watch_functions()
            if not self.rehearsed:  # where nothing is compiled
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
