"""Names what a call moves, by the keys of the loops around it. Module `source` says which keys count."""

from __future__ import annotations

import weakref
from collections import Counter, OrderedDict, defaultdict
from types import FrameType
from typing import Any

from . import source
from .sites import LIBRARY, USER, Operand, Probe, Site, variables

_MOST_ITEMS = 1024  # of a container that is searched for a loop's variable
_LONGEST_KEY = 200


def follow(
    site: Site, frames: list[FrameType], parameters: list[source.Parameter], in_place: bool
) -> list[tuple[int, source.Gradient | source.Parameter]]:
    """Names the operand, given the parameters for it of the framework's function that the program calls.

    If no key does, it returns what else the operand comes from, each with the depth of its frame.
    """
    naming = True
    others: list[tuple[int, source.Gradient | source.Parameter]] = []
    for depth, text in site.texts.items():
        if depth >= site.chosen or not parameters:
            break
        if depth and site.code[depth - 1].co_name.endswith(("comp>", "genexpr>")):
            continue  # the comprehension's own frame stood for this line
        arguments = text.arguments(parameters)
        found = [s for argument, way in arguments for s in text.sources(argument, way)]
        parameters = [s for s in found if isinstance(s, source.Parameter)]
        if naming and arguments:
            site.variable = f"{text.text(arguments[0][0])} in {site.code[depth].co_name}"
            naming = any(not p.way.computed and not p.way.indexed for p in parameters)
        keys = [s for s in found if isinstance(s, source.Key) and (not s.whole or _packs(frames, depth, s))]
        if keys:
            site.operand = _key_probe(frames, depth, list(dict.fromkeys(keys)), in_place)
            return []
        others += [(depth, s) for s in found if not isinstance(s, source.Key)]
    return others


def add_owner(site: Site, frames: list[FrameType]) -> None:
    """Adds the key of the object that makes the call, as in `for meter in meters.values(): meter.synchronize()`."""
    makers: list[Any] = []  # the objects whose methods are running, up to this frame
    for depth, code in enumerate(site.code[: site.chosen]):
        if site.frames[depth]["role"] not in (USER, LIBRARY):
            continue
        for key, item in site.texts[depth].items() if makers and depth in site.texts else ():
            found = _attribute(_value(frames, depth, item[0]), item[1:])
            if any(maker is found or _name_in(found, maker) is not None for maker in makers):
                site.operand = _within(_key_probe(frames, depth, [key], False), site.operand)
                return
        if source.may_train(code):  # ranks may take a training step on any task
            return
        if "self" in (*code.co_varnames, *code.co_freevars):
            makers += [maker for maker in [_value(frames, depth, "self")] if maker is not None]


def _within(outer: Probe | None, inner: Probe | None) -> Probe | None:
    if outer is None or inner is None:
        return outer or inner

    def operand(frame: FrameType) -> Operand:
        owner, name = outer(frame), inner(frame)
        if owner is None or name is None:
            return owner or name
        return f"{owner}/{name}" if isinstance(name, str) else tuple(f"{owner}/{part}" for part in name)

    return operand


def _value(frames: list[FrameType], depth: int, name: str) -> Any:
    read = variables(frames, depth, name)
    return read and read(frames[0])[0]


def _packs(frames: list[FrameType], depth: int, key: source.Key) -> bool:
    """The text alone does not say whether a tensor is made of a dict, or of a list."""
    return isinstance(_attribute(_value(frames, depth, key.variable), key.container[1:]), dict)


def _key_probe(frames: list[FrameType], depth: int, keys: list[source.Key], in_place: bool) -> Probe | None:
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
