"""The shapes of an op's results, from its meta kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

META = torch.device("meta")
_MOST_PREDICTIONS = 1 << 14


class Shape(NamedTuple):
    """A result that has yet to be made."""

    sizes: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: Any
    bytes: int


_predictions: dict[Any, Any] = {}


def _key(item: Any) -> Any:
    if isinstance(item, Tensor):
        return item.shape, item.stride(), item.dtype
    if isinstance(item, (list, tuple)):
        return tuple(map(_key, item))
    return float if type(item) is float else (type(item), item)  # a learning rate changes no shape


def mapped(function: Callable[[Any], Any], item: Any) -> Any:
    return type(item)(mapped(function, part) for part in item) if type(item) in (list, tuple) else function(item)


def _to_meta(item: Any) -> Any:
    if isinstance(item, Tensor):
        return torch.ops.aten.empty_strided.default(item.shape, item.stride(), dtype=item.dtype, device=META)
    return None if isinstance(item, torch._C.Generator) else item


def _to_shape(item: Any) -> Any:
    if not isinstance(item, Tensor):
        return item
    return Shape(tuple(item.shape), item.stride(), item.dtype, item.untyped_storage().nbytes())


def predict(op: Any, args: Any, kwargs: Any) -> Any:
    """Returns an op's result, with a Shape for each tensor. Most meta kernels are slow, and are run once."""
    floats_matter = op.name in ("arange", "range") or "upsample" in op.name
    try:
        key = op, _key(args), tuple(kwargs), _key([*kwargs.values()]), floats_matter and repr(mapped(_to_shape, args))
        return _predictions[key]
    except KeyError:
        pass
    except (TypeError, RuntimeError):  # an argument has no hash, or no strides
        key = None
    given = {name: mapped(_to_meta, value) for name, value in kwargs.items()}
    if any(argument.name == "device" and argument.kwarg_only for argument in op.func._schema.arguments):
        given["device"] = META
    prediction = mapped(_to_shape, op.call(*mapped(_to_meta, args), **given))
    if len(_predictions) >= _MOST_PREDICTIONS:
        _predictions.clear()
    if key is not None:
        _predictions[key] = prediction
    return prediction


def within(item: Any) -> list[Shape]:
    if type(item) in (list, tuple):
        return [shape for part in item for shape in within(part)]
    return [item] if isinstance(item, Shape) else []
