"""Keeps ranks in step though each picks among a function's compiled versions, or compiles one, by itself.

A version whose collectives the ranks have agreed on takes the agreed order, with
no meeting. Any other needs a meeting, and from then on each call is checked.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import fx

from lockstep import _binary
from lockstep._results import Error
from lockstep.torch import _agree, _board, _calls, _launches, _meeting, _sizes
from lockstep.torch._board import Board
from lockstep.torch._launches import Launches, Members
from lockstep.torch._order import Draft

# A function is moved or eager, whichever a rank says first. Eager code runs as
# it is written, and so cannot be mixed with a graph whose nodes have moved.
_MOVED, _EAGER = "moved", "eager"


class Part(NamedTuple):
    """Which of a function's graphs one is. A call runs one version of a part."""

    piece: Hashable | None  # None unless a graph break divides the function
    split: int  # counts the graphs that communicate, where DDP has split one


@dataclass
class Version:
    """Collectives in the order that a meeting gave them. It stands for all the graphs that have taken that order."""

    part: Part
    agreed: _agree.Agreed
    launches: Launches
    picks: dict[Members, _calls.Pick]
    checks: list[tuple[_calls.Calls, _calls.Pick]] = field(default_factory=list)


class Function:
    """What the ranks have agreed on for one compiled function."""

    def __init__(self, name: str, group: dist.ProcessGroup | None) -> None:
        self.name, self.root = name, Board(group)
        self.versions: list[Version] = []
        self._board: Board | None = None  # that of its first meeting
        self._state = ""
        self._runs = 0
        self._calls: dict[tuple[Part, Members], _calls.Calls] = {}

    @property
    def was_whole(self) -> bool:
        return any(version.part.piece is None for version in self.versions)

    def order(
        self, module: fx.GraphModule, part: Part, timeout: float | None, *, movable: bool
    ) -> tuple[Version, bool]:
        """Moves the module's nodes. Returns its version, and whether a meeting has just moved any rank's."""
        with _meeting.meeting(self.root.group, timeout) as meeting:
            draft = Draft(module)
            earlier = [(v.agreed, _can_replace(part, v.part)) for v in self.versions]
            adoption = _agree.adopt(draft.summary, earlier, movable=movable) if earlier else None
            # A peer may be compiling new collectives in this very call, and then needs this rank's summary.
            excuses = self._board and self._board.under(f"excuses/{self._runs}.{part.split}")
            if excuses and adoption and adoption.version is not None and (not adoption.edges or self._claim(_MOVED)):
                draft.obey(adoption.edges)
                excuses.put(str(dist.get_rank()), draft.summary)
                version, launches = self.versions[adoption.version], _launches.read(draft, adoption.names)
                agreement = None
            else:
                agreement = meeting.agree(draft.summary, departs=bool(adoption and adoption.departs), excuses=excuses)
                draft.obey(agreement.agreed.edges)
                launches = _launches.read(draft, agreement.agreed.names)
                version = self._add(part, launches, agreement)
        with _board.reaching():
            _sizes.announce(self.root, launches, any_size=self._state == _EAGER)
            if not agreement:
                _sizes.check(self.root, launches, timeout)
        return version, bool(agreement and agreement.moved)

    def checked(self, version: Version, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """Returns what to call in place of a compiled graph."""

        def run(*args: Any) -> Any:
            if torch._guards.TracingContext.try_get() is None:  # DDP's compiler makes a call with fake tensors
                self._runs += 1
                if version.checks:
                    self._check(version)
            return compiled(*args)

        return run

    def run_eagerly(self, cause: str, remedy: str) -> None:
        """Lets this rank run the function as it is written, unless a rank has moved its collectives."""
        if self._state == _EAGER or not (self._board and self.root.group):
            return
        with _board.reaching():
            if not self._claim(_EAGER):
                raise Error(
                    f"rank {dist.get_rank()} would run {self.name} as it is written, because {cause}. Lockstep has "
                    f"had to move its collectives, so the ranks would hang or mix data. {remedy}"
                )
            for version in self.versions:
                _sizes.announce(self.root, version.launches, any_size=True)
        _binary.warn(
            f"{self.name} runs as it is written, because {cause}. Lockstep has moved nothing in it, and from now on "
            f"does not check what its calls launch. {remedy}"
        )

    def _add(self, part: Part, launches: Launches, agreement: _meeting.Agreement) -> Version:
        self._board = self._board or agreement.board
        if agreement.moved and not self._claim(_MOVED):
            raise Error(
                f"the ranks launch the collectives of {self.name} in different orders, and lockstep cannot move them, "
                "since a rank has run it eagerly. A warning on that rank says why, and how to prevent it."
            )
        order = agreement.board.name if agreement.departs else ""
        picks = {members: _calls.pick(names, order) for members, names in _launches.shares(launches).items()}
        self.versions.append(added := Version(part, agreement.agreed, launches, picks))

        rivals = [version for version in self.versions if version.part == part]
        for members, pick in picks.items():
            # Every one of these ranks is in this meeting, so they all start to count at the same call.
            if (part, members) not in self._calls and any(v.picks.get(members, pick) != pick for v in rivals):
                self._calls[part, members] = _calls.Calls(agreement.board.under(f"calls/{_board.digest(members)}"))
        for version in rivals:
            version.checks = [(self._calls[part, m], p) for m, p in version.picks.items() if (part, m) in self._calls]
        return added

    def _check(self, version: Version) -> None:
        if self._state == _EAGER or not (self._board and self.root.group):
            return
        with _board.reaching():
            for calls, own in version.checks:
                if not (rival := calls.rival(own)):
                    continue
                if self._board.settled("state") == _EAGER:  # eager calls are not counted, so the counts have parted
                    self._state = _EAGER
                    return
                rank, theirs = rival
                theirs = "the same collectives in another order" if theirs == own.text else theirs
                raise Error(
                    f"ranks {rank} and {dist.get_rank()} picked different compiled versions of {self.name} for one "
                    f"call, and would hang or mix data.\n  rank {dist.get_rank()} would launch {own.text}\n"
                    f"  rank {rank} launches {theirs}\nMake the arguments, modes and branches that decide its "
                    "collectives equal on all ranks, and call the compiled function equally often on each."
                )

    def _claim(self, state: str) -> bool:
        if not self._state and self._board:
            found = self._board.settle("state", state)
            self._state = found if found == state else ""
        return self._state == state


def _can_replace(one: Part, other: Part) -> bool:
    """Two pieces may both run in one call, but a piece and the whole cannot."""
    return one.split == other.split and (one.piece == other.piece or None in (one.piece, other.piece))
