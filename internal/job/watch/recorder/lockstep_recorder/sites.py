"""The place from which a call is made. All that repeats from call to call is worked out once for each."""

from __future__ import annotations

import os
import sys
import weakref
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, Optional, Tuple, Union

from . import source

# Whose code a frame runs.
USER, LIBRARY, FRAMEWORK, RUNTIME, RECORDER = "user", "library", "framework", "runtime", "recorder"

MOST_FRAMES = 100
_MOST_ITEMS = 1024  # of a container that is searched for a loop's variable
_LONGEST_KEY = 200
_RUNTIME = os.path.dirname(os.__file__) + os.sep

# What a call moves: a name, or the names of the parts of one tensor.
Operand = Optional[Union[str, Tuple[str, ...]]]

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
        if copied and sys.gettrace() is not None:  # a debugger writes the copy back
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
        self.handling = ""
        self.frames = [describe(f.f_code, f.f_lineno) for f in frames]
        self.texts: dict[int, source.CallText] = {}  # by depth
        for depth, f in enumerate(self.frames):
            callee = self.code[depth - 1].co_name if depth else ""
            text = f["role"] in (USER, LIBRARY) and source.find(f["file"], f["line"], callee)
            if text:
                self.texts[depth] = text
                f.update(branches=text.branches, trains=text.trains)
        self.step = self._step(frames)

        # The framework's hooks fill these in.
        self.chosen = 0  # how many of the innermost frames tell this call from others that look like it
        self.operand: Callable[[FrameType], Operand] | None = None
        self.variable = ""
        self.own = False  # the program makes the call itself, and not the framework for it

    def words(self) -> dict[str, str]:
        return {name: text for name, text in (("variable", self.variable), ("handling", self.handling)) if text}

    def _step(self, frames: list[FrameType]) -> Callable[[FrameType], list[Any]] | None:
        for depth, text in self.texts.items():
            if text.counter:
                return variables(frames, depth, text.counter)
        return None

    def follow_operand(self, frame: FrameType, parameters: list[source.Parameter], in_place: bool) -> None:
        """Names the operand, given the parameters for it of the framework's function that the program calls."""
        frames, naming = list(frames_from(frame)), True
        for depth, text in self.texts.items():
            if depth >= self.chosen or not parameters:
                return
            if depth and self.code[depth - 1].co_name.endswith(("comp>", "genexpr>")):
                continue  # the comprehension's own frame stood for this line
            arguments = text.arguments(parameters)
            found = [s for argument, way in arguments for s in text.sources(argument, way)]
            parameters = [s for s in found if isinstance(s, source.Parameter)]
            if naming and arguments:
                self.variable = f"{text.text(arguments[0][0])} in {self.code[depth].co_name}"
                naming = any(not p.way.computed and not p.way.indexed for p in parameters)
            keys = [s for s in found if isinstance(s, source.Key) and (not s.whole or _packs(frames, depth, s))]
            if keys:
                self.operand = _key_probe(frames, depth, list(dict.fromkeys(keys)), in_place)
                return


def _packs(frames: list[FrameType], depth: int, key: source.Key) -> bool:
    """The text alone does not say whether a tensor is made of a dict, or of a list."""
    read = variables(frames, depth, key.variable)
    return read is not None and isinstance(_attribute(read(frames[0])[0], key.container[1:]), dict)


def _key_probe(
    frames: list[FrameType], depth: int, keys: list[source.Key], in_place: bool
) -> Callable[[FrameType], Operand] | None:
    read = variables(frames, depth, *[k.variable for k in keys], *[k.container[0] for k in keys if k.container])
    if read is None:
        return None

    def operand(frame: FrameType) -> Operand:
        values, parts = read(frame), []
        containers = iter(values[len(keys) :])
        for key, value in zip(keys, values):
            if key.container:
                container = _attribute(next(containers), key.container[1:])
                if key.whole:
                    return _keys_of(container)
                value = _name_in(container, value)
            part = _spell(value, in_place and (key.numbers or bool(key.container)))
            if part is not None:
                parts.append(part)
        return "/".join(parts)[:_LONGEST_KEY] or None

    return operand


def _spell(key: Any, numbers: bool) -> str | None:
    """Spells a key without running any of the program's code."""
    if isinstance(key, str):
        return str.__str__(key)
    if type(key) is int:
        return str(key) if numbers else None
    if type(key) is tuple and len(key) <= 4:
        return ",".join(filter(None, (_spell(part, numbers) for part in key))) or None
    return _spell(getattr(key, "__dict__", {}).get("_name_"), numbers) if key is not None else None  # of an enum


_parameter_names: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()


def _attribute(value: Any, names: tuple[str, ...]) -> Any:
    for name in names:
        fields = getattr(value, "__dict__", {})
        value = fields.get(name, fields.get("_modules", {}).get(name))
    return value


def _keys_of(container: Any) -> Operand:
    if type(container) not in (dict, defaultdict, OrderedDict, Counter) or len(container) > _MOST_ITEMS:
        return None
    return tuple((_spell(key, True) or "?")[:_LONGEST_KEY] for key in container)


def _name_in(container: Any, item: Any) -> Any:
    """Finds the key of an item in a dict, or the name of a parameter in a module."""
    if isinstance(container, dict):
        keys = [k for k, v in dict.items(container) if v is item] if len(container) <= _MOST_ITEMS else []
        return keys[0] if len(keys) == 1 else None
    if "_parameters" not in getattr(container, "__dict__", ()) or "__eq__" in vars(type(container)):
        return None
    if container not in _parameter_names:
        named = [*container.named_parameters(), *container.named_buffers()]
        _parameter_names[container] = {id(tensor): name for name, tensor in named}
    return _parameter_names[container].get(id(item))
