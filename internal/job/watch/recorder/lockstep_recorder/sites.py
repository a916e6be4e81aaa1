"""The place from which a call is made. All that repeats from call to call is worked out once for each."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Callable, Optional, Tuple, Union

from . import source

# Whose code a frame runs.
USER, LIBRARY, FRAMEWORK, RUNTIME, RECORDER = "user", "library", "framework", "runtime", "recorder"

MOST_FRAMES = 100
_RUNTIME = os.path.dirname(os.__file__) + os.sep

# What a call moves: a name, or the names of the parts of one tensor.
Operand = Optional[Union[str, Tuple[str, ...]]]
Probe = Callable[[FrameType], Operand]  # reads that from the innermost frame of a call

# The directories of lockstep's own code, which no stack shows. A rehearsal adds its own.
own_roots = [os.path.dirname(__file__) + os.sep]
# The directories of the frameworks that are attached.
framework_roots: list[str] = []


def role_of(filename: str) -> str:
    if filename.startswith(tuple(own_roots)):
        return RECORDER
    if filename.startswith(tuple(framework_roots)):
        return FRAMEWORK
    if "-packages" + os.sep in filename:
        return LIBRARY
    return RUNTIME if filename.startswith((_RUNTIME, "<frozen ")) else USER


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def place_of(frame: FrameType | None) -> tuple[tuple[int, ...], list[CodeType]]:
    """Returns the instruction and the code of each frame. They are apart, since code is slow to hash."""
    place, code = [], []
    while frame is not None:
        place.append(frame.f_lasti)
        code.append(frame.f_code)
        frame = frame.f_back
    return tuple(place), code


def describe(code: CodeType, line: int | None) -> dict[str, Any]:
    return {"file": code.co_filename, "line": line or 0, "function": code.co_name, "role": role_of(code.co_filename)}


def stack_of(frame: FrameType | None) -> list[dict[str, Any]]:
    return shown([describe(f.f_code, f.f_lineno) for f in frames_from(frame)])


def shown(frames: list[dict[str, Any]]) -> list[dict[str, Any]]:
    frames = [f for f in frames if f["role"] != RECORDER]
    return frames if len(frames) <= MOST_FRAMES else frames[: MOST_FRAMES // 2] + frames[-MOST_FRAMES // 2 :]


def variables(frames: list[FrameType], depth: int, *names: str) -> Callable[[FrameType], list[Any]] | None:
    """Returns a probe for some variables of one of a call's frames, unless reading them could disturb it."""
    code = frames[depth].f_code
    # Before Python 3.13, f_locals is a copy that the frame keeps, and that would keep its tensors alive.
    copied = sys.version_info < (3, 13) and bool(code.co_flags & 1)
    if copied and {"locals", "vars", "exec", "eval"} & set(code.co_names):
        return None

    def read(frame: Any) -> list[Any]:
        for _ in range(depth):
            frame = frame.f_back
        if copied and (sys.gettrace() or frame.f_trace) is not None:  # a debugger writes the copy back
            return [None] * len(names)
        scope, outer = frame.f_locals, frame.f_globals
        values = [scope[name] if name in scope else outer.get(name) for name in names]
        if copied:
            scope.clear()
        return values

    return read


class Site:
    """A stack from which calls are made."""

    def __init__(self, frame: FrameType | None) -> None:
        frames = list(frames_from(frame))
        self.place, self.code = place_of(frame)
        self._path = list(zip(self.place, self.code))
        self.handling = ""
        self.frames = [describe(f.f_code, f.f_lineno) for f in frames]
        self.texts: dict[int, source.CallText] = {}  # by depth
        for depth, f in enumerate(self.frames):
            if f["role"] not in (USER, LIBRARY):
                continue
            # A decorator may stand between a call and the function that it names.
            place = f["file"], f["line"], tuple(code.co_name for code in self.code[:depth][:-4:-1])
            text = source.find(*place, end_of(frames[depth])) or source.find(*place)
            if text:
                self.texts[depth] = text
                f.update(branches=text.branches, trains=text.trains)
                if text.picks():
                    f.update(picks=True)
        self.step = self._step(frames)

        # The framework's hooks fill these in.
        self.chosen = 0  # how many of the innermost frames tell this call from others that look like it
        self.operand: Probe | None = None
        self.variable = ""
        self.own = False  # the program makes the call itself, and not the framework for it
        self.mentioned: Callable[[], list[Any]] = list  # reads the variables from which such a call takes its tensors

    def is_at(self, frame: FrameType | None) -> bool:
        """Is quicker than `place_of`, whether a stack is this one or differs early on."""
        for instruction, code in self._path:
            if frame is None or frame.f_lasti != instruction or frame.f_code is not code:
                return False
            frame = frame.f_back
        return frame is None

    def words(self) -> dict[str, str]:
        return {name: text for name, text in (("variable", self.variable), ("handling", self.handling)) if text}

    def _step(self, frames: list[FrameType]) -> Callable[[FrameType], list[Any]] | None:
        for depth, text in self.texts.items():
            if text.counter:
                return variables(frames, depth, text.counter)
        return None


def end_of(frame: FrameType) -> tuple[int | None, int | None] | None:
    """Returns where the expression that a frame is in ends, since a line such as `float(mean(x))` has several."""
    if not hasattr(frame.f_code, "co_positions"):
        return None
    _, line, _, column = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return line, column
