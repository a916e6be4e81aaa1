"""Carries the ranks' summaries through a process group's store, to one rank that has the binary plan."""

import contextlib
import dataclasses
import itertools
import json
import time
import zlib
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

import torch.distributed as dist

from lockstep import _binary
from lockstep._results import Error, Plan, UnsafeError, parse_report
from lockstep.torch._summary import HOW_TO_TAG, Summary, node_name

Edges = list[tuple[str, str]]

_LONGEST_DEFAULT_WAIT = 300.0
_LISTED_RANKS = 8


@contextlib.contextmanager
def meeting(group: dist.ProcessGroup | None, timeout: float | None) -> Iterator[Callable[[Summary], Edges]]:
    """Gives the call that agrees on edges. Whatever stops this rank reaches the others, who then need not wait."""
    if timeout is not None and not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout}")
    if not dist.is_initialized():
        yield _plan_alone
        return
    try:
        met = _Meeting(group, timeout)
        try:
            yield met.agree
        except BaseException as error:
            with contextlib.suppress(dist.DistError):
                met.fail(error)
            raise
    except dist.DistError as error:
        cause = str(error).partition("\n")[0]
        raise Error(f"rank {dist.get_rank()} lost the process group's store while agreeing: {cause}") from error


class _Meeting:
    """One round of agreement. Each rank's n-th meeting is the same one.

    Its outcome is written once, by compare-and-set, so that a rank which gives
    up and a planner which finishes cannot disagree about how it ended.
    """

    def __init__(self, group: dist.ProcessGroup | None, timeout: float | None) -> None:
        group = dist.group.WORLD if group is None else group
        self._rank: int = dist.get_rank()
        if not isinstance(group, dist.ProcessGroup):
            raise Error(f"rank {self._rank} is not a member of the group that it was given")
        self._ranks: list[int] = sorted(dist.get_process_group_ranks(group))
        store = dist.distributed_c10d._get_process_group_store(group)
        self._timeout = timeout or min(store.timeout.total_seconds() or _LONGEST_DEFAULT_WAIT, _LONGEST_DEFAULT_WAIT)
        self._store = dist.PrefixStore(f"lockstep/{store.add(f'lockstep/meetings/{self._rank}', 1)}", store)

    def agree(self, summary: Summary) -> Edges:
        """Returns the edges that this rank must add."""
        deadline = time.monotonic() + self._timeout
        self._put(f"summary/{self._rank}", summary)
        if self._rank == self._ranks[0] and self._await([f"summary/{r}" for r in self._ranks], deadline):
            self._lead()
        if not self._await(["outcome"], deadline):
            self._give_up()
        outcome = json.loads(self._store.get("outcome"))
        if "report" in outcome:
            raise UnsafeError(outcome["error"], parse_report(outcome["report"]))
        if "error" in outcome:
            raise Error(outcome["error"])
        return [(source, target) for source, target in self._take(f"edges/{self._rank}")]

    def fail(self, error: BaseException) -> None:
        """Ends the meeting with an error on every rank, unless it has ended."""
        if isinstance(error, UnsafeError):
            self._conclude({"error": str(error), "report": dataclasses.asdict(error.report)})
        else:
            self._conclude({"error": f"rank {self._rank}: {str(error) or type(error).__name__}"})

    def _lead(self) -> None:
        edges = _plan({rank: self._get(f"summary/{rank}") for rank in self._ranks})
        for rank, own in edges.items():
            self._put(f"edges/{rank}", own)
        self._conclude({})
        for rank in self._ranks:
            self._store.delete_key(f"summary/{rank}")

    def _give_up(self) -> None:
        absent = [str(r) for r in self._ranks if not self._store.check([f"summary/{r}"])]
        if len(absent) > _LISTED_RANKS:
            absent[_LISTED_RANKS:] = [f"and {len(absent) - _LISTED_RANKS} more"]
        late = f"rank{'s' * (len(absent) > 1)} {', '.join(absent)}" if absent else f"the plan of rank {self._ranks[0]}"
        message = (
            f"rank {self._rank} waited {self._timeout:g} s for {late} to agree on an order. Every rank must "
            "serialize, compile and recompile its graphs that communicate at the same points."
        )
        self._conclude({"error": message})

    def _conclude(self, outcome: Mapping[str, Any]) -> None:
        self._store.compare_set("outcome", "", json.dumps(outcome))

    def _await(self, keys: list[str], deadline: float) -> bool:
        """Waits for the keys, but not past the deadline or an outcome.

        It polls, since a store's own wait holds the connection that NCCL's
        watchdog shares, and cannot be interrupted.
        """
        pause = 0.002
        while not self._store.check(keys):
            if time.monotonic() >= deadline or (keys != ["outcome"] and self._store.check(["outcome"])):
                return False
            time.sleep(pause := min(2 * pause, 0.25))
        return True

    def _put(self, key: str, value: object) -> None:
        self._store.set(key, zlib.compress(json.dumps(value).encode()))

    def _get(self, key: str) -> Any:
        return json.loads(zlib.decompress(self._store.get(key)))

    def _take(self, key: str) -> Any:
        value = self._get(key)
        self._store.delete_key(key)
        return value


def _plan_alone(summary: Summary) -> Edges:
    """Orders by key, which ranks that hold the same collectives and dependencies agree on without meeting."""
    if not summary["nodes"]:
        return []
    everyone = list(range(max(2, *(node.get("root", 0) + 1 for node in summary["nodes"]))))
    job = {"lockstep": 1, "groups": dict.fromkeys(summary["groups"], everyone), "nodes": summary["nodes"]}
    plan = _proved(job, policy="key")
    _binary.warn(
        "no process group is up, so this rank planned alone. That is safe only if every rank has the same "
        f"collectives, with the same dependencies among them, and so the same digest: {plan.digest}"
    )
    return [(edge.source, edge.target) for edge in plan.edges]


def _plan(summaries: Mapping[int, Summary]) -> dict[int, Edges]:
    """Keeps every rank's written order if that is safe, else the first rank's, else none."""
    groups = {name: sorted(members) for s in summaries.values() for name, members in s["groups"].items()}
    for name, members in groups.items():
        if outside := set(members) - set(summaries):
            raise Error(f"group {name} includes rank {min(outside)}, which is not in the group that is agreeing")

    if not groups:
        return {rank: [] for rank in summaries}
    for kept in (summaries, [min(summaries)]):
        with contextlib.suppress(UnsafeError):
            return _plan_keeping(kept, summaries, groups)
    return _plan_keeping([], summaries, groups)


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
