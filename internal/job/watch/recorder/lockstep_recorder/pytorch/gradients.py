"""Names a gradient that the program itself sums by its parameter, in whatever list or hook that comes."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from .. import sites, source

_MOST_SEARCHES = 8  # for each site, since a parameter may be in no module

# By the id of a parameter: its module's name, the module, and its key there, which show that the id still holds.
# A weak reference to the parameter itself would keep PyTorch from swapping its data.
_names: dict[int, tuple[str, weakref.ref[Any], str]] = {}


def probe(
    site: sites.Site, frames: list[FrameType], sources: list[tuple[int, source.Gradient | source.Parameter]]
) -> sites.Probe | None:
    """Takes what the operand comes from, and returns None unless that is a parameter's gradient."""
    for depth, found in sources:
        if isinstance(found, source.Gradient):
            read = sites.variables(frames, depth, found.variable)
        else:  # the hook of a tensor is given its gradient
            read = _accumulating if depth == site.chosen - 1 and found.position == 0 and found.way.intact else None
        if read is not None and issubclass(type(read(frames[0])[0]), torch.nn.Parameter):
            return _naming(read)
    return None


def _accumulating(frame: FrameType) -> list[Any]:
    return [getattr(torch._C._current_autograd_node(), "variable", None)]


def _naming(read: Any) -> sites.Probe:
    searches = iter(range(_MOST_SEARCHES))

    def operand(frame: FrameType) -> str | None:
        (parameter,) = read(frame)
        if _name_of(parameter) is None and next(searches, None) is not None:
            for model in _models(list(sites.frames_from(frame))):
                _learn(model, "", set())
        return _name_of(parameter)

    return operand


def _name_of(parameter: Any) -> str | None:
    if id(parameter) not in _names:
        return None
    prefix, module, key = _names[id(parameter)]
    return prefix + key if getattr(module(), "_parameters", {}).get(key) is parameter else None


def _models(frames: list[FrameType]) -> Iterator[Any]:
    """Yields the modules that the stack's functions use, or that their objects hold, the outermost first."""
    for depth in reversed(range(len(frames))):
        code = frames[depth].f_code
        names = *code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names
        read = sites.role_of(code.co_filename) in (sites.USER, sites.LIBRARY) and sites.variables(frames, depth, *names)
        for name, value in zip(names, read(frames[0])) if read else ():
            held = list(getattr(value, "__dict__", {}).values()) if name == "self" else []
            yield from (v for v in (value, *held) if issubclass(type(v), torch.nn.Module))


def _learn(module: Any, prefix: str, seen: set[int]) -> None:
    """Does what `named_parameters` does, which the program may have overridden."""
    seen.add(id(module))
    for name, parameter in list(vars(module).get("_parameters", {}).items()):
        if parameter is not None and _name_of(parameter) is None:
            _names[id(parameter)] = prefix, weakref.ref(module), name
    for name, child in list(vars(module).get("_modules", {}).items()):
        if child is not None and id(child) not in seen:
            _learn(child, f"{prefix}{name}.", seen)
