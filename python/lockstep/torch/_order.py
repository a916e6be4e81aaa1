"""Orders one fx graph, in step with the other ranks."""

from typing import NamedTuple

import torch.distributed as dist
from torch import fx

from lockstep import _binary
from lockstep.torch import _agree, _meeting, _overlap, _summary, _unseen
from lockstep.torch._effects import Effects


class Outcome(NamedTuple):
    moved: bool  # whether any rank may have moved a node
    assumptions: list[str]  # what the order's safety rests on


class Draft:
    """A graph, and what lockstep has read from it."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.module = module
        self.effects = Effects(module.graph)
        self.summary, self.transfers = _summary.summarize(module, self.effects)
        _binary.warn(*_unseen.doubts(module))
        if not self.transfers:
            _binary.warn("this graph holds no collective, so lockstep has ordered nothing in it")

    def obey(self, edges: _agree.Edges) -> None:
        """Moves the nodes into an order that the edges and the effects allow."""
        if not edges:
            return
        graph, order = self.module.graph, self.effects.ordered(edges)
        before, output = list(graph.nodes), graph.output_node()
        for node in order:
            if node is not output:
                output.prepend(node)
        _overlap.guard(graph, self.effects, before)
        graph.lint()
        self.module.recompile()
        _summary.rearrange(self.summary, order)


def has_peers() -> bool:
    return bool(dist.is_initialized() and dist.get_world_size() > 1)


def is_whole_job() -> bool:
    """A job of one process is safe in any order."""
    return bool(dist.is_initialized() and dist.get_world_size() == 1)


def order(module: fx.GraphModule, group: dist.ProcessGroup | None, timeout: float | None) -> Outcome:
    """Moves the module's nodes."""
    if has_peers():
        with _meeting.meeting(group, timeout) as meeting:
            draft = Draft(module)
            agreement = meeting.agree(draft.summary)
        draft.obey(agreement.agreed.edges)
        return Outcome(agreement.moved, [])
    if is_whole_job():
        return Outcome(False, [])
    draft = Draft(module)
    if not draft.transfers:
        return Outcome(False, [])
    edges, assumptions = _agree.plan_alone(draft.summary)
    _binary.warn(*assumptions)
    draft.obey(edges)
    return Outcome(True, assumptions)
