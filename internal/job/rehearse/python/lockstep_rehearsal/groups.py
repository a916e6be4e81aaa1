"""Process groups. PyTorch makes them as ever, over stand-ins for gloo and NCCL that connect to nothing."""

from __future__ import annotations

import datetime
import os
import sys
import types
import weakref
import zlib
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed import device_mesh
from torch.distributed import distributed_c10d as c10d

from . import link, standing, works
from .detours import CannotRehearse

_Backend = torch._C._distributed_c10d.FakeProcessGroup
_TIMEOUT = datetime.timedelta(minutes=10)


class Group(NamedTuple):
    """A communicator. Ranks that give one name different members do not meet."""

    key: str
    members: int
    slot: int
    backend: str

    def fields(self, kind: str) -> dict[str, Any]:
        return {"group": self.key, "members": self.members, "slot": self.slot, "kind": kind}

    def lane(self, kind: str, peer: int) -> str:
        """Names the queue in which a call waits for the rank's earlier ones. The empty name is none."""
        if kind not in ("send", "recv"):
            return "gpu" if self.backend == "nccl" else self.key
        return f"{self.key}/{peer}" if self.backend == "nccl" else ""


def _group(name: str, ranks: list[int], members: int, slot: int, backend: str) -> Group:
    digest = zlib.crc32(repr(ranks).encode()) if len(ranks) not in (0, int(os.environ["WORLD_SIZE"])) else 0
    return Group(f"{name}/{backend}/{digest:x}", members, slot, backend)


_groups: weakref.WeakKeyDictionary[Any, dict[str, Group]] = weakref.WeakKeyDictionary()  # by type of device
_backends: dict[int, tuple[Any, str]] = {}  # each stand-in by its id, with the name of what it stands for


def of(pg: Any, device_type: str) -> Group:
    if pg not in _groups:
        if pg not in c10d._world.pg_backend_config:
            raise RuntimeError("the process group has been destroyed, or was not made by torch.distributed")
        ranks = list(c10d._world.pg_group_ranks[pg])
        backends = c10d.BackendConfig(c10d._world.pg_backend_config[pg]).get_device_backend_map()
        _groups[pg] = {kind: _group(pg.group_name, ranks, pg.size(), pg.rank(), str(b)) for kind, b in backends.items()}
    if device_type not in _groups[pg]:
        raise RuntimeError(f"No backend type associated with device type {device_type}")
    return _groups[pg][device_type]


class _Options:
    """Those of ProcessGroupNCCL. They are accepted, and change nothing."""

    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream, self._timeout = is_high_priority_stream, _TIMEOUT
        self.config = types.SimpleNamespace()


def _backend_class(name: str) -> Any:
    class Meta(type):
        def __call__(cls, store: Any, rank: int, size: int, *args: Any, **kwargs: Any) -> Any:
            if not link.is_connected():
                raise CannotRehearse("a process that a rank has started makes a process group of its own")
            backend = _Backend._create_internal(rank, size, _Backend.Options())
            _backends[id(backend)] = backend, name
            return backend

        def __instancecheck__(cls, instance: Any) -> bool:
            return _name(instance) == name

    members: dict[str, Any] = {"Options": _Options, "NCCLConfig": types.SimpleNamespace}
    return Meta("ProcessGroup" + name, (), members)


def _name(backend: Any) -> str:
    return _backends.get(id(backend), (None, "fake"))[1]


def _connect(backend: Any) -> None:
    """gloo's members wait for each other as they make a group. NCCL's only do at its first call."""
    if backend.size() == int(os.environ["WORLD_SIZE"]) and c10d._world.default_pg is None:
        link.send({"claim": {"rank": backend.rank(), "place": standing.line_at(sys._getframe())}})
    link.send({"joined": True})
    if _name(backend) == "gloo":
        options = backend.options
        group = _group(options.group_name, options.global_ranks_in_group, backend.size(), backend.rank(), "making")
        works.block(works.start(group, group.fields("barrier"), b"", None, []))


def _store(hostname: str, port: int, rank: int, world_size: int, timeout: Any, *args: Any, **kwargs: Any) -> Any:
    """Whichever host the script names, its ranks meet in the rehearsal's store."""
    if world_size != int(os.environ["WORLD_SIZE"]):
        raise CannotRehearse(f"the script sets its own world size, so rehearse it with --ranks {world_size}")
    return dist.TCPStore("127.0.0.1", _port, is_master=False, timeout=timeout)


def _split_group(
    parent_pg: Any = None, split_ranks: Any = None, timeout: Any = None, pg_options: Any = None,
    group_desc: str | None = None, backend: Any = None,
) -> Any:  # fmt: skip
    parent, own = parent_pg or dist.group.WORLD, None
    for slots in split_ranks:
        group = dist.new_group(
            [dist.get_global_rank(parent, slot) for slot in slots], timeout, backend or dist.get_backend(parent),
            use_local_synchronization=parent is not dist.group.WORLD, group_desc=group_desc,
        )  # fmt: skip
        own = group if parent.rank() in slots else own
    return own


def _disguise_types() -> None:
    """C++ casts a backend of gloo's or NCCL's type to that class, as DDP's logger does. So it is told other types."""
    pg = dist.ProcessGroup
    told = {pg.BackendType.GLOO: pg.BackendType.CUSTOM, pg.BackendType.NCCL: pg.BackendType.UCC}
    set_default, register, name = pg._set_default_backend, pg._register_backend, pg.name
    pg._set_default_backend = lambda self, kind: set_default(self, told.get(kind, kind))
    pg._register_backend = lambda self, device, kind, backend: register(self, device, told.get(kind, kind), backend)
    pg.name = pg._get_backend_name = lambda self: {"custom": "gloo", "ucc": "nccl"}.get(name(self), name(self))


_port = int(os.environ["LOCKSTEP_STORE_PORT"])


def install() -> None:
    gloo, nccl = _backend_class("gloo"), _backend_class("nccl")
    gloo._Options = dist.ProcessGroupGloo._Options
    for module in c10d, dist:
        module.ProcessGroupGloo, module.ProcessGroupNCCL = gloo, nccl
    c10d._NCCL_AVAILABLE, c10d.default_pg_nccl_timeout = True, _TIMEOUT
    for module in c10d, dist, device_mesh:
        module.split_group = _split_group
    sys.modules["torch.distributed.rendezvous"]._create_c10d_store = _store  # type: ignore[attr-defined]
    _Backend._set_sequence_number_for_group = _connect  # the last thing that is done to a new backend
    _Backend.name = _Backend._get_backend_name = _name
    _Backend.supports_coalescing = property(lambda backend: _name(backend) == "nccl")
    _Backend._set_default_timeout = _Backend._add_ephemeral_timeout = lambda backend, timeout: None
    dist.ProcessGroup._get_sequence_number_for_group = lambda pg: 0
    dist.ProcessGroup._start_coalescing = lambda pg, device: works.open_batch()
    dist.ProcessGroup._end_coalescing = lambda pg, device: works.close_batch()
    _disguise_types()
    configure = c10d.BackendConfig.__init__

    def configuring(self: Any, backend: Any) -> None:
        configure(self, backend)
        # What C++ makes for NCCL, as DDP's constructor does, is not known to be on a GPU.
        if "cuda" in self.device_backend_map:
            self.device_backend_map.setdefault("cpu", self.device_backend_map["cuda"])

    c10d.BackendConfig.__init__ = configuring
