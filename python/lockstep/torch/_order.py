"""Orders one fx graph, in step with the other ranks and with the graph's earlier versions."""

import contextlib
import graphlib
import itertools
from collections.abc import Iterator, Sequence

import torch.distributed as dist
from torch import fx

from lockstep import _binary
from lockstep.torch import _agree, _summary, _unseen
from lockstep.torch._effects import Effects

Launches = list[str]  # collectives in order, named alike whatever their shapes


def order(
    module: fx.GraphModule, group: dist.ProcessGroup | None, timeout: float | None, earlier: Sequence[Launches] = ()
) -> Launches:
    """Moves the module's nodes, and returns the order that it is left with.

    Each rank picks among the compiled versions of a function by its own guards,
    so a new version keeps the order of the `earlier` ones where it can.
    """
    with _agree.meeting(group, timeout) as agree:
        effects = Effects(module.graph)
        summary = _summary.summarize(module, effects)
        _binary.warn(*_unseen.doubts(module))
        if not summary["nodes"]:
            _binary.warn("this graph holds no collective, so lockstep has ordered nothing in it")
        nodes = _summary.launches(summary)
        if kept := list(_edges(earlier, nodes)):
            with contextlib.suppress(graphlib.CycleError):
                effects.reorder(kept)
                effects = Effects(module.graph)
                summary = _summary.summarize(module, effects)
        edges = agree(summary)
    if edges:
        effects.reorder(edges)
    if edges or kept:
        module.recompile()

    place = {node.name: i for i, node in enumerate(module.graph.nodes)}
    if any(place[source] > place[target] for source, target in kept):
        _binary.warn(
            "this graph cannot launch its collectives in the order of an earlier version of the same function. "
            "Ranks that run different versions in one step will hang or mix data."
        )
    return sorted(nodes, key=lambda launch: place[nodes[launch]])


def _edges(orders: Sequence[Launches], nodes: dict[str, str]) -> Iterator[tuple[str, str]]:
    for launches in orders:
        chain = itertools.pairwise(nodes[launch] for launch in launches if launch in nodes)
        yield from ((source, target) for source, target in chain if source != target)
