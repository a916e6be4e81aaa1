"""Asks the binary for an order. It does all the matching and planning, in `internal/job/fxorder`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lockstep import _binary
from lockstep.torch import _summary
from lockstep.torch._summary import Summary

Edges = Sequence[tuple[str, str]]  # each makes the second fx node follow the first
Names = dict[str, str]  # for the nodes of a summary; a name is equal on all ranks, and in all versions of a function


class Agreed(NamedTuple):
    """What a meeting has made of a graph."""

    summary: Summary  # in the agreed order, once the graph has obeyed the edges
    edges: Edges
    names: Names
    outline: object | None  # of the graph as it was written, if the answer holds whatever its sizes are


class Adoption(NamedTuple):
    """Whose order a recompiled graph takes."""

    version: int | None  # None if the ranks must meet
    edges: Edges  # that give it that order; none if it has it already
    names: Names
    departs: bool  # whether some version has its collectives in another order


def plan(summaries: Sequence[Summary], fixed: Sequence[int]) -> dict[str, Any]:
    """Returns the binary's result, which holds each rank's part or else a refusal. `fixed` ranks move nothing."""
    return _binary.ask(["fx", "plan"], {"graphs": summaries, "fixed": fixed})


def plan_alone(summary: Summary) -> tuple[Edges, list[str]]:
    """Returns the edges of a rank that has no process group, and what their safety rests on."""
    answer = _binary.accepted(_binary.ask(["fx", "alone"], {"graph": summary}))["answer"]
    return answer["edges"], answer["assumptions"]


def adopt(summary: Summary, versions: Sequence[tuple[Agreed, bool]], *, movable: bool) -> Adoption:
    """With each version goes whether the new graph may run in its place."""
    # Most recompiles are for new sizes. The binary has answered for those already, and takes 10 ms to start.
    candidates = [i for i, (_, replaceable) in enumerate(versions) if replaceable]
    if candidates:
        agreed = versions[candidates[0]][0]
        if agreed.outline == _summary.outline(summary) and (not agreed.edges or (movable and len(candidates) == 1)):
            return Adoption(candidates[0], agreed.edges, agreed.names, departs=bool(agreed.edges))
    earlier = [{"graph": version.summary, "replaceable": replaceable} for version, replaceable in versions]
    request = {"graph": summary, "versions": earlier, "movable": movable}
    answer = _binary.accepted(_binary.ask(["fx", "adopt"], request))["answer"]
    return Adoption(answer["version"], answer["edges"], answer["names"], answer["departs"])
