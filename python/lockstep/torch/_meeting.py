"""Carries the ranks' summaries through a process group's store to one rank, and its plan back to them."""

import contextlib
import functools
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch.distributed as dist

from lockstep import _binary
from lockstep._results import Error, parse_error
from lockstep.torch import _agree, _board, _summary
from lockstep.torch._board import Board
from lockstep.torch._summary import Summary


class Agreement(NamedTuple):
    agreed: _agree.Agreed  # this rank's part
    moved: bool  # whether any rank must add an edge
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
        if "refusal" in outcome:
            _binary.accepted(outcome["refusal"])
        if "error" in outcome:
            culprit = outcome.get("rank", self._rank)
            text = outcome["error"] if culprit == self._rank else f"rank {culprit}: {outcome['error']}"
            raise parse_error(text, outcome.get("cause", {}))
        part = board.get(f"part/{self._rank}")
        board.delete(f"part/{self._rank}")
        outline = _summary.outline(summary) if part["any_size"] else None
        agreed = _agree.Agreed(summary, part["edges"], part["names"], outline)
        return Agreement(agreed, outcome["moved"], outcome["departs"], board)

    def fail(self, error: BaseException) -> None:
        """Ends the meeting with an error on every rank, unless it has ended."""
        cause = {}
        if isinstance(error, Error):
            cause = {"code": error.code, "advice": error.advice, "evidence": error.evidence}
        self._conclude({"error": str(error) or type(error).__name__, "rank": self._rank, "cause": cause})

    def _lead(self, excuses: Board | None) -> None:
        summaries: list[Summary] = []
        excused: list[int] = []
        departures = []
        for rank in self._ranks:
            if excuses and excuses.has(str(rank)):
                summaries.append(excuses.get(str(rank)))
                excused.append(rank)
                self._root.count(f"meetings/{rank}")  # so that its next meeting is everyone's next
            else:
                summary, departs = self._board.get(f"summary/{rank}")
                summaries.append(summary)
                departures.append(departs)
        result = _agree.plan(summaries, excused)
        if "answer" not in result:
            self._refuse(result)
            return
        parts = dict(zip(self._ranks, result["answer"]["parts"], strict=True))
        for rank in excused:
            del parts[rank]
        for rank, part in parts.items():
            self._board.put(f"part/{rank}", part)
        moved = any(part["edges"] for part in parts.values())
        self._conclude({"moved": moved, "departs": moved or any(departures)})
        for rank in parts:
            self._board.delete(f"summary/{rank}")

    def _refuse(self, result: Mapping[str, Any]) -> None:
        error = result.get("error", {})
        if error.get("code") == "calls-indistinct":  # one rank's own fault, which the others hear of as such
            self._conclude({"error": result["text"], "rank": error["evidence"]["rank"], "cause": error})
        else:
            self._conclude({"refusal": result})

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
