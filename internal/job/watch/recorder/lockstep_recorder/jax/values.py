"""Digests of the arguments that may decide whether a collective runs.

JAX takes a value from the host to be equal in all processes, and nothing checks it. The watcher works out which
arguments really reach a predicate. This only picks those that are cheap to read.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from .modules import Module

_MOST_HOST_BYTES = 1 << 20
_MOST_ELEMENTS = 16  # on each device
_MOST_ARRAYS = 16  # that are on devices


def _array(x: Any) -> Any:
    return getattr(x, "_base_array", x)  # of a random key


def choose(module: Module, args: Sequence[Any]) -> list[int]:
    on_devices = []
    for i, x in enumerate(map(_array, args)):
        if isinstance(x, jax.Array) and x.sharding.num_devices > 1:
            size = int(np.prod(x.sharding.shard_shape(x.shape)))
            if size <= _MOST_ELEMENTS:
                on_devices.append((size, np.issubdtype(x.dtype, np.inexact), i))
        elif isinstance(x, (jax.Array, np.ndarray, np.generic, int, float)) or hasattr(x, "val"):
            if module.replicated[i] and getattr(x, "nbytes", 0) <= _MOST_HOST_BYTES:
                module.chosen.add(i)
    module.chosen.update(i for *_, i in sorted(on_devices)[:_MOST_ARRAYS])
    return sorted(module.chosen)


def digest(x: Any, may_wait: bool) -> str:
    """Returns "" if the value is not there yet, or if this process's devices hold different values.

    An array on one device is the result of local work, so it may be waited for if nothing is queued that could hang.
    """
    x = _array(x)
    if not isinstance(x, jax.Array):
        value = np.asarray(x)
        return _hash(value.astype(jax.dtypes.canonicalize_dtype(value.dtype), copy=False))
    if x.nbytes > _MOST_HOST_BYTES or not (x.is_ready() or (may_wait and x.sharding.num_devices == 1)):
        return ""
    shards = range(1 if x.is_fully_replicated else len(x.sharding.addressable_devices))
    with jax.transfer_guard_device_to_host("allow"):
        digests = {_hash(np.asarray(x.addressable_data(i))) for i in shards}
    return digests.pop() if len(digests) == 1 else ""


def _hash(value: Any) -> str:
    return hashlib.blake2b(value.tobytes(), digest_size=8).hexdigest()
