"""Which job the process is a rank of, and the groups that it makes."""

from __future__ import annotations

import functools
import inspect
import os
import pickle
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ..recorder import FAILED, FINISHED, REFUSED, Call, Group, Holder, Recorder

# A wait for a call of these backends returns when the call has finished. Any other only orders a device's streams.
_HOST_BACKENDS = {"gloo", "mpi"}


class Lane:
    """What a ProcessGroup uses for one type of device. With "cpu:gloo,cuda:nccl", its two lanes share no order."""

    def __init__(self, group: Group, backend: Any) -> None:
        self.group = group
        self.backend = backend  # if it is one of PyTorch's own


class Groups:
    def __init__(self, holder: Holder, c10d: Any, hook: Callable[[], None]) -> None:
        self._holder, self._c10d, self._hook = holder, c10d, hook
        self._joined: Recorder | None = None
        self.lanes: dict[int, dict[str, Lane | None]] = {}  # by the id of a ProcessGroup, and by type of device
        os.register_at_fork(after_in_child=self._forget)
        unregister = c10d._unregister_all_process_groups  # which destroy_process_group looks up as it runs
        c10d._unregister_all_process_groups = functools.wraps(unregister)(lambda: self._leave(unregister))

    def _forget(self) -> None:
        # A child must not destroy its parent's backends, whose threads it lacks.
        self._inherited, self._joined = dict(self.lanes), None
        self.lanes.clear()

    def make(self, make: Any, args: Any, kwargs: Any) -> Any:
        call = None
        try:
            call = self._before_making(inspect.signature(make).bind(*args, **kwargs).arguments)
        except Exception as error:
            self._holder.give_up(error)
        outcome = FAILED
        try:
            made = make(*args, **kwargs)
            outcome = REFUSED if id(made[0]) in self.lanes else FINISHED  # it found the group by its tag
            return made
        finally:
            try:
                if call is not None and self._holder.recorder is not None:
                    self._holder.recorder.done(call, outcome)
            except Exception as error:
                self._holder.give_up(error)

    def _before_making(self, given: dict[str, Any]) -> Call | None:
        members, name = list(given["global_ranks_in_group"]), str(given["group_name"])
        if not members and str(given["backend"]) != "fake":
            self._join(given)
        recorder = self._holder.recorder
        if recorder is None or recorder is not self._joined or (members and self._c10d.get_rank() not in members):
            return None
        backends = self._c10d.BackendConfig(given["backend"]).get_device_backend_map()
        group = _group(recorder, name, members, given.get("group_desc"), backends, None)
        what = ("new_group" if members else "init_process_group",)
        call = recorder.issue(sys._getframe(), group, what, lambda what: {"name": what[0], "kind": "make"})
        recorder.wait(call)
        return call

    def _join(self, given: dict[str, Any]) -> None:
        unhooked = None
        try:
            self._hook()
        except Exception as error:
            unhooked = error
        recorder = self._joined = self._holder.start()
        if recorder is None:
            return
        rank, size = given["group_rank"], given["group_size"]
        if rank < 0:  # MPI has yet to say
            rank, size = (int(_from_mpi(name)) for name in ("RANK", "SIZE"))
        recorder.join(_job(given["store"]), rank, size)
        if unhooked is not None:
            raise NotImplementedError(f"PyTorch {torch.__version__} cannot be hooked: {unhooked!r}")

    def _leave(self, unregister: Any) -> Any:
        try:
            recorder, self._joined = self._joined, None
            if recorder is not None and recorder is self._holder.recorder:
                recorder.framework.tick()
                recorder.leave()
            self.lanes.clear()
        except Exception as error:
            self._holder.give_up(error)
        return unregister()

    def lane(self, pg: Any, device: Any) -> Lane | None:
        """Returns None for a call that moves no data, or whose group's members are not known."""
        lanes = self.lanes.get(id(pg))
        if lanes is None:
            lanes = self.lanes[id(pg)] = {}
            weakref.finalize(pg, self.lanes.pop, id(pg), None).atexit = False  # type: ignore[misc]
        if device.type not in lanes:
            lanes[device.type] = self._new_lane(pg, device)
        return lanes[device.type]

    def _new_lane(self, pg: Any, device: Any) -> Lane | None:
        recorder, world = self._holder.recorder, self._c10d._world
        if recorder is None or recorder is not self._joined or device.type == "meta":
            return None
        if pg not in world.pg_group_ranks or pg not in world.pg_backend_config:
            recorder.note("unseen", "groups that torch.distributed did not make")
            return None
        ranks = world.pg_group_ranks[pg]
        members = [] if pg is world.default_pg else sorted(ranks, key=ranks.get)
        backends = self._c10d.BackendConfig(world.pg_backend_config[pg]).get_device_backend_map()
        backend = backends.get(device.type)
        if backend in (None, "fake"):
            return None
        group = _group(recorder, str(pg.group_name), members, pg.group_desc, backends, device.type)
        own = type(pg) is self._c10d.ProcessGroup and backend in ("gloo", "nccl") and not recorder.framework.rehearsed
        return Lane(group, pg._get_backend(device) if own else None)

    def behind(self) -> list[dict[str, int]]:
        """Reads the counts that NCCL's watchdog keeps. Asking the device itself could spoil a CUDA graph's capture."""
        lanes = [lane for lanes in list(self.lanes.values()) for lane in list(lanes.values()) if lane]
        lanes = [lane for lane in lanes if lane.group.streamed and hasattr(lane.backend, "uid")]
        if not lanes:
            return []
        try:
            dump = torch._C._distributed_c10d._dump_nccl_trace(False, False, True)
            status = pickle.loads(dump)["pg_status"]
        except (AttributeError, KeyError, TypeError, RuntimeError):  # older versions keep none
            return []
        behind = []
        for lane in lanes:
            counts = status.get(str(lane.backend.uid))
            if counts:
                gap = int(counts["last_enqueued_collective"]) - max(0, int(counts["last_completed_collective"]))
                # Transfers are numbered apart from collectives, and share these two counts with them.
                behind.append({"group": lane.group.id, "calls": int(gap != 0) if lane.group.transfers else max(gap, 0)})
        return behind


def _group(
    recorder: Recorder, name: str, members: list[int], description: Any, backends: dict[str, str], device: str | None
) -> Group:
    main = next((str(b) for b in backends.values() if b not in _HOST_BACKENDS), str(next(iter(backends.values()))))
    backend = str(backends[device]) if device else main
    return recorder.group(
        name if backend == main else f"{name}/{backend}",
        members or None,
        description=description if description not in (None, "undefined") else "",
        backend=backend,
        streamed=backend not in _HOST_BACKENDS,
    )


def _job(store: Any) -> str:
    """Names the job by where its ranks meet. The host is left out, since machines spell it in different ways."""
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return str(getattr(store, "port", None) or getattr(store, "path", None) or "")


def _from_mpi(what: str) -> str:
    return os.environ.get("OMPI_COMM_WORLD_" + what) or os.environ["PMI_" + what]
