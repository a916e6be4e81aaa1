"""Names a graph's collectives so that they can be compared with those of a function's other compiled versions."""

import itertools
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import torch.distributed as dist

from lockstep.torch import _agree, _collectives, _nodes, _summary, _unseen
from lockstep.torch._order import Draft

_SHAPE = re.compile(r"(?<=\w)\[[\d?,]*\]")

Members = tuple[int, ...]


class Launch(NamedTuple):
    """A collective, a send or a receive. It holds no fx node, which would keep the graph alive."""

    node: str
    members: Members
    sizes: list[int | None]  # as traced; None where a size depends on data
    dynamic: bool  # whether the graph runs with other sizes too
    place: _unseen.Place


# In the order of launch, by group and key less the shapes, which change when a function is recompiled.
Launches = dict[str, Launch]


def read(draft: Draft) -> Launches:
    nodes = draft.summary["nodes"]
    collectives = filter(_collectives.is_collective, draft.module.graph.nodes)
    transfers = [transfer for node in collectives for transfer in _collectives.transfers(node)]
    names = [(_shapeless(node), node["group"]) for node in nodes]
    repeated = {name for name, count in Counter(names).items() if count > 1}
    found = {}
    for (name, group), node, transfer in zip(names, nodes, transfers, strict=True):
        members = (dist.get_rank(), node["peer"]) if "peer" in node else transfer.members
        sizes = [size for operand in transfer.sized for t in _nodes.tensors(operand) for size in t.shape]
        own = _summary.node_name(node["name"])
        # Where only their shapes tell collectives apart, the shapes must stay.
        found[f"{node['key'] if (name, group) in repeated else name} in group {group}"] = Launch(
            node=own,
            members=tuple(sorted(members)),
            sizes=[size if isinstance(size, int) else size.node.hint for size in sizes],
            dynamic=not all(isinstance(size, int) for size in sizes),
            place=draft.summary["places"][own],
        )
    return found


def shares(launches: Launches) -> dict[Members, list[str]]:
    """Returns the launches that each set of ranks takes part in, spelled as each of those ranks spells them."""
    found = defaultdict(list)
    for name in sorted(launches):
        if len(members := launches[name].members) > 1:
            found[members].append(name)
    return dict(found)


def edges(launches: Launches, model: Launches) -> _agree.Edges:
    """Returns the edges that put the launches which both have in the model's order, or none if they are in it."""
    chain = [launches[name].node for name in model if name in launches]
    place = {launch.node: i for i, launch in enumerate(launches.values())}
    found = [(source, target) for source, target in itertools.pairwise(chain) if source != target]
    return found if any(place[source] > place[target] for source, target in found) else []


def _shapeless(node: dict[str, Any]) -> str:
    signature, *origin = re.split(" (?=of |tagged )", node["key"], maxsplit=1)
    return " ".join([_SHAPE.sub("", signature), *origin])
