"""Groups, calls and waits: what a framework's hooks tell the recorder, and how it writes them down."""

from __future__ import annotations

import atexit
import fcntl
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

from . import ending, log, pulse, sites, source, step_aside, threads
from .threads import Thread, local

# The flags of a call.
BATCHED, UNORDERED = 1, 2
# How a call ends. A receive from any rank ends with the slot of its sender, which is not negative.
FINISHED, QUEUED, FAILED, REFUSED = -1, -2, -3, -4

_MOST_SITES = 4096
_MOST_BACK = 1 << 31


class Group:
    """A communicator. Its members are ranks of the job, or None for all of them."""

    def __init__(self, number: int, name: str, members: list[int] | None, **fields: Any) -> None:
        self.id = number
        self.fields = {"id": self.id, "name": name, "members": members, **fields}
        self.streamed = bool(fields.get("streamed"))
        self.ops: dict[Hashable, tuple[int, list[int]]] = {}  # of this segment, each with its count below
        self.calls = [0]
        self.transfers: dict[tuple[str, int], list[int]] = {}
        self.thread: Thread | None = None  # that made its latest collective
        self.latest = 0  # that call's number

    def count_for(self, op: dict[str, Any]) -> list[int]:
        if op["kind"] in ("send", "recv") and not op.get("tag") and op["peer"] >= 0:
            return self.transfers.setdefault((op["kind"], op["peer"]), [0])
        return [0] if op["kind"] in ("send", "recv", "make") else self.calls

    def record(self) -> dict[str, Any]:
        transfers = [{"kind": kind, "peer": peer, "calls": n[0]} for (kind, peer), n in self.transfers.items()]
        return {**self.fields, "calls": self.calls[0], "transfers": transfers}


class Call:
    __slots__ = "count", "group", "guards", "number", "others", "site", "thread", "what", "work"
    number: int
    group: Group
    count: list[int]
    site: sites.Site
    thread: Thread
    what: Any
    # These are for the framework's hooks.
    work: Any
    guards: Any
    others: Any


class Framework:
    """What the recorder asks of a framework's hooks."""

    name = ""
    # Set if lockstep carries the calls itself. It then knows when to ask where the threads are, so no pulse runs.
    rehearsed = False

    def inspect(self, site: sites.Site, frame: FrameType, what: Any) -> None:
        """Fills in what tells the calls of a new site apart."""

    def tick(self) -> None:
        """Is called a few times a second, on the recorder's own thread."""

    def waits(self, thread: Thread, frames: list[FrameType], idle: bool) -> dict[str, Any]:
        """Returns the fields of a STAND record for a thread that has not moved, and is in no recorded wait."""
        return {}

    def behind(self) -> list[dict[str, int]]:
        """Says how many calls the device has yet to finish, for each streamed group of which that is known."""
        return []


class Recorder:
    """Records one process, from its first group on."""

    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.lock = threading.RLock()  # a signal's handler may make a call too
        self.calls = 0
        self.stopped = False
        self.threads: dict[int, Thread] = {}
        self.groups: list[Group] = []
        self._world: dict[str, Any] | None = None
        self._sites: dict[tuple[int, ...], list[sites.Site]] = {}
        self._origins: dict[Hashable, int] = {}
        self._stacks: dict[Hashable, int] = {}
        self._noted: dict[tuple[str, str], None] = {}

        stem = os.path.join(os.environ["LOCKSTEP_SPOOL"], f"{os.getpid()}-{os.urandom(6).hex()}")
        # The system drops this lock when the process ends, and does not pass it to a child.
        self.alive = os.open(stem + ".alive", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        fcntl.lockf(self.alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.log = log.Log(stem)
        self.pulse = pulse.Pulse(self)
        self._begin()

    def _begin(self) -> None:
        """Starts a segment, which must make sense without those before it."""
        self.log.write(log.BEGIN, {
            "process": os.path.basename(self.log.stem), "segment": self.log.segment, "calls": self.calls,
            "host": os.uname().nodename, "pid": os.getpid(), "framework": self.framework.name,
            "time": time.time_ns(),
        })  # fmt: skip
        self._op_ids, self._stack_ids, self._origin_ids = itertools.count(1), itertools.count(1), itertools.count(1)
        self._origins.clear()
        self._stacks.clear()
        if self._world is not None:
            self.log.write(log.JOIN, self._world)
        for group in self.groups:
            group.ops.clear()
            self.log.write(log.GROUP, group.record())
        for kind, text in self._noted:
            self.log.write(log.NOTE, {"kind": kind, "text": text})

    def make_room(self) -> None:
        if self.log.at > self.log.room:
            self.log.next_segment()
            self._begin()

    def write(self, kind: int, /, **fields: Any) -> None:
        with self.lock:
            now = time.time_ns()
            if self.stopped:
                return
            if kind == log.STAND:  # most ranks stand alike, but for the time
                self.log.write(kind, fields, now & 0xFFFFFFFF, now >> 32)
            else:
                self.log.write(kind, {**fields, "time": now})

    def join(self, job: str, rank: int, size: int, **fields: Any) -> None:
        """Makes the process a rank of a job. All of the job's ranks must name it alike."""
        with self.lock:
            self.groups = []
            self._world = {"job": job, "rank": rank, "size": size, "time": time.time_ns(), **_launch(job), **fields}
            self.log.write(log.JOIN, self._world)

    def leave(self) -> None:
        with self.lock:
            self.groups, self._world = [], None
            self.write(log.LEAVE, **ending.leaving())

    def group(self, name: str, members: list[int] | None, **fields: Any) -> Group:
        with self.lock:
            for group in self.groups:  # a group that was destroyed and made again counts on
                if group.fields["name"] == name and group.fields["members"] == members:
                    return group
            group = Group(len(self.groups), name, members, **fields)
            self.groups.append(group)
            self.log.write(log.GROUP, group.record())
            return group

    def note(self, kind: str, text: str) -> None:
        if (kind, text) not in self._noted:
            self._noted[kind, text] = None
            self.write(log.NOTE, kind=kind, text=text)

    def thread(self) -> Thread:
        thread = local.thread
        if thread is None:
            thread = local.thread = Thread()
            self.threads[thread.ident] = thread
        return thread

    def issue(
        self,
        frame: FrameType | None,
        group: Group,
        what: Hashable,
        describe: Callable[[Any], dict[str, Any]],
        operand: sites.Operand = None,
        stream: int = 0,
    ) -> Call:
        """Records a call that is about to be made. `describe(what)` gives the fields of its OP record.

        The thread counts as blocked in it until it is done, or until the hooks clear `call.thread.waiting`.
        """
        thread = local.thread or self.thread()
        site = thread.site
        if site is None or not site.is_at(frame):
            site = thread.site = self._site_at(frame, what)
        step = -1
        if frame is not None:
            if site.operand is not None:
                operand = site.operand(frame)
            if site.step is not None:
                (counter,) = site.step(frame)
                step = counter if type(counter) is int and 0 <= counter < _MOST_BACK else -1
        call = Call()
        call.group, call.site, call.thread, call.what = group, site, thread, what
        call.work = call.guards = call.others = None
        flags = 0
        if thread.batch:
            flags = BATCHED if thread.batched else 0
            thread.batch -= 1
            thread.batched.append(call)

        with self.lock:
            if self.log.at > self.log.room:
                self.make_room()
            op, count = group.ops.get(what) or self._new_op(group, what, describe(what))
            key = (site, thread.name, operand, stream)
            origin = self._origins.get(key) or self._new_origin(key)
            if count is group.calls:
                if group.thread is not thread and self._unordered(group, thread, site):
                    flags |= UNORDERED
                group.thread, group.latest = thread, self.calls
            call.number, call.count = self.calls, count
            self.calls += 1
            count[0] += 1
            self.log.call(op, origin, flags, step)
        # The backend may block in the call itself, as NCCL does until all members have come to connect.
        thread.waiting, thread.bounded = call, False
        return call

    def _unordered(self, group: Group, thread: Thread, site: sites.Site) -> bool:
        if group.thread is None or group.thread.native or thread.native:
            return False
        files = {f["file"] for f in site.frames if f["role"] in (sites.USER, sites.LIBRARY)}
        return local.synchronised <= group.latest and not any(map(source.orders_threads_by_hand, files))

    def _site_at(self, frame: FrameType | None, what: Any) -> sites.Site:
        place, code = sites.place_of(frame)
        for site in self._sites.get(place, ()):
            if site.code == code:
                return site
        if len(self._sites) >= _MOST_SITES:
            self._sites.clear()
        site = sites.Site(frame)
        site.handling = ending.handling()
        if frame is not None:
            self.framework.inspect(site, frame, what)
        self._sites.setdefault(site.place, []).append(site)
        return site

    def _new_op(self, group: Group, what: Hashable, fields: dict[str, Any]) -> tuple[int, list[int]]:
        op = next(self._op_ids), group.count_for(fields)
        self.log.write(log.OP, fields, op[0], group.id)
        group.ops[what] = op
        return op

    def _new_origin(self, key: tuple[sites.Site, str, sites.Operand, int]) -> int:
        site, thread, operand, stream = key
        if site not in self._stacks:
            stack = next(self._stack_ids)
            frames, chosen = sites.shown(site.frames), len(sites.shown(site.frames[: site.chosen]))
            self.log.write(log.STACK, {"frames": frames, "chosen": chosen, **site.words()}, stack, 0)
            self._stacks[site] = stack
        origin = next(self._origin_ids)
        named = "parts" if isinstance(operand, tuple) else "operand"
        fields = {"thread": thread, named: operand, "stream": stream and hex(stream)}
        self.log.write(log.ORIGIN, {k: v for k, v in fields.items() if v}, origin, self._stacks[site])
        self._origins[key] = origin
        return origin

    def back(self, call: Call) -> int:
        return min(self.calls - 1 - call.number, _MOST_BACK)

    def wait(self, call: Call, bounded: bool = False) -> None:
        """Records that this thread is about to block until a call ends, or until a time limit of its own."""
        thread = local.thread or self.thread()
        with self.lock:
            thread.waiting, thread.bounded = call, bounded
            self.log.mark(log.WAIT, (self.calls - 1 - call.number) & 0xFFFFFFFF, bounded)

    def done(self, call: Call, outcome: int) -> None:
        thread = local.thread
        with self.lock:
            if thread is not None and thread.waiting is call:
                thread.waiting = None
            if outcome == REFUSED:
                call.count[0] -= 1
            self.log.mark(log.DONE, (self.calls - 1 - call.number) & 0xFFFFFFFF, outcome)


class Holder:
    """The recorder of this process, for hooks that outlive it: a child that is forked starts afresh."""

    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.recorder: Recorder | None = None
        self._failed = False
        self._hooked = False
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.at_exit)

    def at_exit(self) -> None:
        """Should run after the program's own handlers, which may yet make calls."""
        ending.at_exit(self)

    def _forget(self) -> None:
        self.recorder, self._failed, local.thread = None, False, None

    def start(self) -> Recorder | None:
        if self.recorder is None and not self._failed:
            self.recorder = Recorder(self.framework)
            if not self._hooked:
                self._hooked = True
                threads.watch_synchronisation(lambda: self.recorder.calls if self.recorder else 0)
                ending.watch_exits(self)
            if not self.framework.rehearsed:
                self.recorder.pulse.start(self.give_up)
        return self.recorder

    def give_up(self, error: Exception) -> None:
        """Stops recording, and lets the job run on. An error that a handler of the program raised is passed on."""
        trace = error.__traceback__
        while trace is not None:
            if _handles_signals(trace.tb_frame.f_code):
                raise error
            trace = trace.tb_next
        recorder, self.recorder, failed, self._failed = self.recorder, None, self._failed, True
        reason = f"{type(error).__name__}: {error}"[:140]
        if recorder is not None:
            with recorder.lock:
                recorder.stopped = True
                try:
                    recorder.log.write(log.NOTE, {"kind": "stopped", "text": reason}, last=True)
                    return
                except (OSError, ValueError, IndexError):
                    pass
        if not failed:
            step_aside(error)


def _handles_signals(code: Any) -> bool:
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    return any(getattr(getattr(h, "func", h), "__code__", None) is code for h in handlers)


def _launch(job: str) -> dict[str, str]:
    """Returns what the launcher says of the run, and of this attempt at it."""
    name = os.environ.get("TORCHELASTIC_RUN_ID", "none")
    run = os.environ.get("LOCKSTEP_RUN_ID") or (job if name == "none" else name)
    return {"run": run, "attempt": os.environ.get("TORCHELASTIC_RESTART_COUNT", "")}
