"""Guards a graph against inputs that share memory when it runs, though they did not when it was traced.

Only a move that takes a write to one input past a use of another needs the guard.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from lockstep._results import Error
from lockstep.torch import _nodes
from lockstep.torch._effects import Effects


def guard(graph: fx.Graph, effects: Effects, before: Sequence[fx.Node]) -> None:
    """Starts the graph with a check, if its order and the one that it had `before` call for one."""
    inputs: dict[Hashable, list[fx.Node]] = defaultdict(list)
    for node in before:
        if node.op in ("placeholder", "get_attr") and _nodes.may_be_tensor(node):
            inputs[effects.memory(node)].append(node)
    uses = {n: {effects.memory(i) for i in n.all_input_nodes} & inputs.keys() for n in before if n.op != "output"}
    writes = {n: {effects.memory(i) for i in effects.writes[n]} & inputs.keys() for n in uses}
    place = {node: i for i, node in enumerate(graph.nodes)}
    written = {m for node in _crossing(before, place, uses) for m in writes.get(node, ())}
    used = written | {m for node in _crossing(before, place, writes) for m in uses.get(node, ())}
    if not written or len(used) < 2:
        return
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        listed = [
            (n.name, graph.node_copy(n) if n.op == "get_attr" else n, i, memory in written)
            for i, (memory, nodes) in enumerate(inputs.items())
            if memory in used
            for n in nodes
        ]
        graph.call_function(refuse_overlap, (listed,))


def _crossing(
    before: Sequence[fx.Node], place: dict[fx.Node, int], marked: dict[fx.Node, set[Hashable]]
) -> Iterator[fx.Node]:
    """Yields the nodes that have changed sides with a marked one."""
    for sign, nodes in (1, before), (-1, before[::-1]):
        furthest = -len(place)
        for node in nodes:
            if sign * place[node] < furthest:
                yield node
            elif marked.get(node):
                furthest = sign * place[node]


def refuse_overlap(inputs: Sequence[tuple[str, Any, int, bool]]) -> None:
    """Takes each input's name, its value, a number for the memory that it was traced in, and whether it is written."""
    if torch.compiler.is_compiling():  # a tracer's tensors have no addresses
        return
    spans = sorted((*_span(t), name, memory, written) for name, t, memory, written in inputs if _has_memory(t))
    open_spans: list[tuple[int, str, int, bool]] = []
    for start, end, name, memory, written in spans:
        open_spans = [span for span in open_spans if span[0] > start]
        for _, other, other_memory, other_written in open_spans:
            if memory != other_memory and (written or other_written):
                raise Error(
                    f"the inputs {other} and {name} share memory, which they did not when the graph was traced, and "
                    "lockstep has moved a write to one past a use of the other. Pass a clone of one, or trace with "
                    'inputs that share memory as these do (under make_fx, with tracing_mode="fake").'
                )
        open_spans.append((end, name, memory, written))


fx.node.has_side_effect(refuse_overlap)


def _has_memory(value: Any) -> bool:
    plain = type(value) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(value)
    return bool(plain and value.numel() and value.data_ptr())


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """Returns the address of a tensor's first byte, and the one past its last."""
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (last + 1) * tensor.element_size()
