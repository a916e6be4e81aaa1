"""Has the binary plan one order from the ranks' summaries."""

import contextlib
import itertools
import json
from collections.abc import Container, Mapping
from typing import Any

from lockstep import _binary
from lockstep._results import Error, Plan, UnsafeError
from lockstep.torch import _unseen
from lockstep.torch._summary import HOW_TO_TAG, Summary, node_name

Edges = list[tuple[str, str]]


def plan_alone(summary: Summary) -> tuple[Edges, str]:
    """Orders by key, which takes no meeting. Returns the edges, and the condition under which they are safe."""
    everyone = list(range(max(2, *(node.get("root", 0) + 1 for node in summary["nodes"]))))
    job = {"lockstep": 1, "groups": dict.fromkeys(summary["groups"], everyone), "nodes": summary["nodes"]}
    planned = _proved(job, policy="key")
    condition = (
        "no process group is up, so this rank planned alone. That is safe only if every rank does so, and has the "
        f"same collectives, with the same dependencies among them, and so the same digest: {planned.digest}"
    )
    return [(edge.source, edge.target) for edge in planned.edges], condition


def plan(summaries: Mapping[int, Summary]) -> dict[int, Edges]:
    """Keeps every rank's written order if that is safe, else the first rank's, else none."""
    groups = {name: sorted(members) for s in summaries.values() for name, members in s["groups"].items()}
    for name, members in groups.items():
        if outside := set(members) - set(summaries):
            raise Error(f"group {name} includes rank {min(outside)}, which is not in the group that is agreeing")

    if not groups:
        return {rank: [] for rank in summaries}
    with contextlib.suppress(UnsafeError):
        return _plan_keeping(summaries, summaries, groups)
    try:
        edges = _plan_keeping([min(summaries)], summaries, groups)
    except UnsafeError:
        edges = _plan_keeping([], summaries, groups)
    _refuse_stray_calls(summaries)
    return edges


def as_written(summary: Summary) -> Summary:
    """Returns a summary whose collectives cannot move."""
    fixed = summary.copy()
    fixed["nodes"] = _chained(summary["nodes"])
    return fixed


def _refuse_stray_calls(summaries: Mapping[int, Summary]) -> None:
    """Ranks that differ in the order of the collectives that show may well differ in that of the hidden ones."""
    first: dict[tuple[str, str], tuple[int, _unseen.Place]] = {}
    for rank, summary in summaries.items():
        for node in summary["nodes"]:
            if "peer" in node:  # a sender and its receiver do different work
                continue
            place = summary["places"][node_name(node["name"])]
            other, expected = first.setdefault((node["group"], node["key"]), (rank, place))
            if callee := _unseen.stray(place, expected):
                raise Error(
                    f"ranks {other} and {rank} launch their collectives in different orders, and also call {callee} "
                    f'on different sides of "{node["key"]}". That call may hide a collective, and lockstep cannot '
                    "move it. Make it at the same point on every rank."
                )


def _plan_keeping(
    kept: Container[int], summaries: Mapping[int, Summary], groups: Mapping[str, list[int]]
) -> dict[int, Edges]:
    ranks = [{"rank": r, "nodes": _chained(s["nodes"]) if r in kept else s["nodes"]} for r, s in summaries.items()]
    plan = _proved({"lockstep": 1, "groups": groups, "ranks": ranks})
    edges: dict[int, Edges] = {rank: [] for rank in summaries}
    for edge in plan.edges:
        source, target = node_name(edge.source), node_name(edge.target)
        if edge.rank not in kept and source != target:
            edges[edge.rank].append((source, target))
    return edges


def _chained(nodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the nodes, each after the launch that is written before it."""
    chained: list[dict[str, Any]] = []
    previous: list[str] = []
    for _, launch in itertools.groupby(nodes, lambda node: node_name(node["name"])):
        batch = [node | {"after": previous} for node in launch]
        chained += batch
        previous = [node["name"] for node in batch]
    return chained


def _proved(job: Mapping[str, Any], policy: str | None = None) -> Plan:
    try:
        plan, _ = _binary.rewrite_bytes(json.dumps(job).encode(), _binary.flags(policy=policy))
    except UnsafeError as error:
        if error.report.verdict == "mismatch":
            hint = f"A key holds a collective's signature and the inputs that it derives from, or its tag. {HOW_TO_TAG}"
        else:
            hint = "A graph also keeps the order of its mutations, its random ops and its calls of unknown code."
        message = str(error).replace("  (<stdin>:1)", "")  # a place in the summary, which the user never sees
        raise UnsafeError(f"{message}\n{hint}", error.report) from None
    if not plan.proved:
        raise Error("\n".join([str(plan), *plan.warnings]))
    return plan
