"""Random numbers. Each GPU has a generator of its own, so that its draws leave the CPU's as they would be."""

from __future__ import annotations

import contextlib
import copy
import os
import struct
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from . import marks, streams

_Generator = torch.Generator
_STATE = struct.Struct("<QQ")  # as CUDA's, which DTensor reads and writes


class DeviceGenerator(_Generator):  # type: ignore[misc, valid-type]
    """A GPU's generator: a seed, and how far it has got. To C++ it is the CPU's, which is seeded anew for each op."""

    device: Any = None

    def __new__(cls, index: int) -> Any:
        return super().__new__(cls)

    def __init__(self, index: int) -> None:
        self.device = torch.device("cuda", index)
        _by_address[self._cdata] = self
        self.seed()

    def __reduce__(self) -> Any:
        return DeviceGenerator, (self.device.index,), self.get_state()

    def __setstate__(self, state: Any) -> None:
        self.set_state(state)

    def manual_seed(self, seed: int) -> DeviceGenerator:
        self._seed = int(seed) % (1 << 64)
        return self.set_offset(0)

    def seed(self) -> int:
        return self.manual_seed(int.from_bytes(os.urandom(6), "little")).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> DeviceGenerator:
        self._offset = offset
        return self

    def get_state(self) -> Any:
        return torch.frombuffer(bytearray(_STATE.pack(self._seed, self._offset)), dtype=torch.uint8).clone()

    def set_state(self, state: Any) -> DeviceGenerator:
        self._seed, offset = _STATE.unpack(bytes(state.tolist()[: _STATE.size]))
        return self.set_offset(offset)

    def clone_state(self) -> DeviceGenerator:
        return copy.copy(self)

    def graphsafe_get_state(self) -> DeviceGenerator:
        return self.clone_state()

    def graphsafe_set_state(self, other: DeviceGenerator) -> DeviceGenerator:
        return self.set_state(other.get_state())

    def draw(self) -> int:
        self._offset += 4
        return hash((self._seed, self._offset)) % (1 << 32)


defaults: list[DeviceGenerator] = []
_by_address: weakref.WeakValueDictionary[int, DeviceGenerator] = weakref.WeakValueDictionary()


@contextlib.contextmanager
def drawing(gpu: int, given: Any) -> Iterator[None]:
    """Surrounds a random op, which may have been given a generator. If not, it lends the CPU's to the op's GPU."""
    if given is not None and given._cdata in _by_address:
        _Generator.manual_seed(given, _by_address[given._cdata].draw())
    if given is not None or gpu < 0:
        yield
        return
    with marks.plain():
        state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(defaults[gpu].draw())
    try:
        yield
    finally:
        with marks.plain():
            torch.default_generator.set_state(state)


def reseed() -> None:
    """Gives a forked rank the random state of a process of its own. Python's module `random` sees to that itself."""
    torch.default_generator.seed()
    for generator in defaults:
        generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def functions() -> dict[str, Any]:
    """Returns those of torch.cuda."""

    def of(device: Any = None) -> DeviceGenerator:
        return defaults[streams.index_of(device)]

    def seed_all(seed: int | None = None) -> None:
        seed = of().seed() if seed is None else seed
        for generator in defaults:
            generator.manual_seed(seed)

    return {
        "default_generators": tuple(defaults),
        "manual_seed": lambda seed: of().manual_seed(seed) and None,
        "manual_seed_all": seed_all,
        "seed": lambda: of().seed() and None,
        "seed_all": seed_all,
        "initial_seed": lambda: of().initial_seed(),
        "get_rng_state": lambda device=None: of(device).get_state(),
        "set_rng_state": lambda new_state, device=None: of(device).set_state(new_state),
        "_get_rng_state_offset": lambda device=None: of(device).get_offset(),
        "_set_rng_state_offset": lambda offset, device=None: of(device).set_offset(offset),
    }
