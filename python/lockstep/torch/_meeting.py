"""Carries the ranks' summaries through a process group's store to one rank, and its plan back to them."""

import contextlib
import dataclasses
import functools
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch.distributed as dist

from lockstep._results import Error, UnsafeError, parse_report
from lockstep.torch import _agree, _board
from lockstep.torch._board import Board
from lockstep.torch._summary import Summary


class Agreement(NamedTuple):
    edges: _agree.Edges  # those that this rank must add
    moved: bool  # whether any rank must add one
    departs: bool  # whether any rank's order may differ from that of an earlier version of its function
    board: Board  # for the later notes of the ranks that met


@contextlib.contextmanager
def meeting(group: dist.ProcessGroup | None, timeout: float | None) -> Iterator["Meeting"]:
    """Whatever stops this rank within the block reaches the others, who then need not wait."""
    if timeout is not None and not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout}")
    with _board.reaching():
        met = Meeting(group, timeout)
        try:
            yield met
        except BaseException as error:
            with contextlib.suppress(dist.DistError):
                met.fail(error)
            raise


class Meeting:
    """One round of agreement. Each rank's n-th meeting is the same one.

    Its outcome is written once, by compare-and-set, so that a rank which gives
    up and a planner which finishes cannot disagree about how it ended.
    """

    def __init__(self, group: dist.ProcessGroup | None, timeout: float | None) -> None:
        self._root = Board(group)
        self._rank: int = dist.get_rank()
        self._ranks: list[int] = sorted(dist.get_process_group_ranks(self._root.group))
        self._timeout = self._root.timeout(timeout)

    @functools.cached_property
    def _board(self) -> Board:
        """Joins the meeting, which counts only if this rank agrees or fails in it."""
        return self._root.under(str(self._root.count(f"meetings/{self._rank}")))

    def agree(self, summary: Summary, *, departs: bool = False, excuses: Board | None = None) -> Agreement:
        """A rank that has left its summary in `excuses` does not come, and keeps the order that it gives there."""
        board, deadline = self._board, time.monotonic() + self._timeout
        board.put(f"summary/{self._rank}", [summary, departs])
        earlier, absent = self._ranks[: self._ranks.index(self._rank)][::-1], list(self._ranks)

        def excused(rank: int) -> bool:
            return excuses is not None and excuses.has(str(rank))

        def answered(rank: int) -> bool:
            return board.has(f"summary/{rank}") or excused(rank)

        def can_lead() -> bool:
            return _board.all_come(earlier, excused) and _board.all_come(absent, answered)

        if not _board.wait(lambda: board.has("outcome") or can_lead(), deadline):
            self._give_up([rank for rank in absent if not answered(rank)])
        elif not board.has("outcome"):
            self._lead(excuses)
        outcome = json.loads(board.settled("outcome"))
        if "report" in outcome:
            raise UnsafeError(outcome["error"], parse_report(outcome["report"]))
        if "error" in outcome:
            raise Error(outcome["error"])
        edges = [(source, target) for source, target in board.get(f"edges/{self._rank}")]
        board.delete(f"edges/{self._rank}")
        return Agreement(edges, outcome["moved"], outcome["departs"], board)

    def fail(self, error: BaseException) -> None:
        """Ends the meeting with an error on every rank, unless it has ended."""
        if isinstance(error, UnsafeError):
            self._conclude({"error": str(error), "report": dataclasses.asdict(error.report)})
        else:
            self._conclude({"error": f"rank {self._rank}: {str(error) or type(error).__name__}"})

    def _lead(self, excuses: Board | None) -> None:
        summaries: dict[int, Summary] = {}
        present, departures = [], []
        for rank in self._ranks:
            if excuses and excuses.has(str(rank)):
                summaries[rank] = _agree.as_written(excuses.get(str(rank)))
                self._root.count(f"meetings/{rank}")  # so that its next meeting is everyone's next
            else:
                summaries[rank], departs = self._board.get(f"summary/{rank}")
                present.append(rank)
                departures.append(departs)
        edges = _agree.plan(summaries)
        for rank in present:
            self._board.put(f"edges/{rank}", edges[rank])
        moved = any(edges.values())
        self._conclude({"moved": moved, "departs": moved or any(departures)})
        for rank in present:
            self._board.delete(f"summary/{rank}")

    def _give_up(self, absent: list[int]) -> None:
        message = (
            f"rank {self._rank} waited {self._timeout:g} s for {_board.spell(absent) if absent else 'the plan'} to "
            "agree on an order. Every rank must serialize or compile a graph with new collectives at the same "
            "point, so look for a branch, a graph break or eager code on only some ranks. If the others have no part "
            "in these collectives, give `group`; if they are slow, a longer `timeout`."
        )
        self._conclude({"error": message})

    def _conclude(self, outcome: Mapping[str, Any]) -> None:
        self._board.settle("outcome", json.dumps(outcome))
