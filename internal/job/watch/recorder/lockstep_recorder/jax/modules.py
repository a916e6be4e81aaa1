"""What is recorded of an executable: the text of its module, and who must run it together."""

from __future__ import annotations

import base64
import hashlib
import re
import struct
import zlib
from typing import Any

import jax

from .. import log
from ..recorder import Group, Recorder
from . import peers

_KINDS = {"all-reduce": "allreduce", "all-gather": "allgather", "reduce-scatter": "reducescatter"}
_CHOICE = re.compile(r" conditional\(| while\((?!.*known_trip_count)")
_MOST_BYTES = 11 << 20  # of compressed text, so that it fits a record


class Module:
    """It holds no reference to its executable, which JAX may drop."""

    def __init__(self, executable: Any, text: str, owners: list[int], members: list[int]) -> None:
        self.name = str(executable.name)
        self.members = members
        self.place = executable.backend.process_index(), jax.process_count(executable.backend)
        self.kind = _KINDS.get(peers.first_collective(text) or "", "alltoall")
        self.chooses = _CHOICE.search(text) is not None  # so an argument may decide what it runs
        self.calls_back = bool(executable.has_host_callbacks)
        self.on_cpu = executable.backend.platform == "cpu"
        self.first_argument = len(executable.ordered_effects)  # whose tokens come before it
        self.replicated = [s.is_fully_replicated for s in executable.in_handler.in_shardings]
        self.chosen: set[int] = set()
        self.smallest: int | None = None  # the position of that result
        self.light = False  # that result may be kept alive

        data = text.encode()
        self._digest = hashlib.blake2b(data + repr(owners).encode(), digest_size=16).digest()
        self.digest = self._digest.hex()
        self._packed = zlib.compress(data, 1)
        self._owners = owners
        self._written: tuple[Recorder, int] | None = None
        self._group: tuple[list[Group], Group] | None = None

    def group(self, recorder: Recorder) -> Group:
        if self._group is None or self._group[0] is not recorder.groups:
            everyone = len(self.members) == self.place[1]
            name = "world" if everyone else "processes " + ",".join(map(str, self.members))
            group = recorder.group(name, None if everyone else self.members, backend="XLA", streamed=True)
            self._group = recorder.groups, group
        return self._group[1]

    def write(self, recorder: Recorder) -> None:
        """Writes it once in each segment that uses it. The caller holds the lock."""
        if self._written == (recorder, recorder.log.segment):
            return
        self._written = recorder, recorder.log.segment
        fields = {"name": self.name, "owners": self._owners, "chooses": self.chooses}
        if len(self._packed) <= _MOST_BYTES:
            fields["hlo"] = base64.b64encode(self._packed).decode()
        start = recorder.log.at
        recorder.log.write(log.MODULE, fields, *struct.unpack("<4I", self._digest))
        # Or else large modules would fill each new segment at once.
        recorder.log.room = min(recorder.log.room + recorder.log.at - start, 16 * log.SEGMENT)


def module_of(executable: Any) -> Module | None:
    """Returns None unless an ExecuteReplicated communicates with another process."""
    backend, xla = executable.backend, executable.xla_executable
    if jax.process_count(backend) == 1:
        return None
    owners = _owners(executable)
    if len(set(owners)) == 1 or backend.process_index() not in owners:
        return None
    text = xla.get_hlo_text() if hasattr(xla, "get_hlo_text") else xla.hlo_modules()[0].to_string()
    members = peers.joined(text, owners, backend.process_index())
    return Module(executable, text, owners, members) if len(members) > 1 else None


def _owners(executable: Any) -> list[int]:
    """Returns the process of each of its devices, in the order in which the module numbers them."""
    for sharding in (*executable.in_handler.in_shardings, *executable.out_handler.out_shardings):
        if type(sharding).__name__ != "PmapSharding":  # which holds only the local devices
            return [device.process_index for device in sharding._device_assignment]
    return [device.process_index for device in executable.backend.devices()]
