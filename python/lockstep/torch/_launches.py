"""What the checks of a function's compiled versions need to know of a graph's collectives."""

from collections import defaultdict
from typing import NamedTuple

import torch.distributed as dist

from lockstep.torch import _agree, _nodes
from lockstep.torch._order import Draft

Members = tuple[int, ...]


class Launch(NamedTuple):
    """A collective, a send or a receive. It holds no fx node, which would keep the graph alive."""

    members: Members
    sizes: list[int | None]  # as traced; None where a size depends on data
    dynamic: bool  # whether the graph runs with other sizes too


# By the names that the binary gives them.
Launches = dict[str, Launch]


def read(draft: Draft, names: _agree.Names) -> Launches:
    found = {}
    for node, transfer in draft.transfers.items():
        members = (dist.get_rank(), transfer.fields["peer"]) if "peer" in transfer.fields else transfer.members
        sizes = [size for operand in transfer.sized for t in _nodes.tensors(operand) for size in t.shape]
        found[names[node]] = Launch(
            members=tuple(sorted(members)),
            sizes=[size if isinstance(size, int) else size.node.hint for size in sizes],
            dynamic=not all(isinstance(size, int) for size in sizes),
        )
    return found


def shares(launches: Launches) -> dict[Members, list[str]]:
    """Returns the launches that each set of ranks takes part in, spelled as each of those ranks spells them."""
    found = defaultdict(list)
    for name in sorted(launches):
        if len(members := launches[name].members) > 1:
            found[members].append(name)
    return dict(found)
