"""The order that an fx graph must keep for its results to stay the same.

Data edges miss writes through aliases, the random generator's state, and modes
such as autocast. A node that is not known to be free of these is a fence, which
nothing crosses.
"""

import functools
import graphlib
import heapq
import inspect
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import torch
from torch import fx

from lockstep.torch import _collectives, _nodes


class _Effect(NamedTuple):
    writes: tuple[fx.Node, ...] = ()
    random: bool = False
    fence: bool = False


_FENCE = _Effect(fence=True)
_PURE_METHODS = {"bfloat16", "bool", "cpu", "cuda", "double", "float", "half", "int", "long", "type"}
_PURE_FUNCTIONS = (getattr, abs, min, max, torch.sym_int, torch.sym_float, torch.sym_max, torch.sym_min, torch.sym_not)
_IN_PLACE_OPERATORS = {"setitem", "delitem", "iand", "ior"} | {"i" + name for name in operator.__all__}
# These update an argument, or draw random numbers, though no schema says so.
_UNDECLARED_WRITERS = ("batch_norm", "instance_norm", "fused_moving_avg", "rrelu")
_UNDECLARED_RANDOM = ("fractional_max_pool", "rrelu")
# These may return their argument's memory, though neither a schema nor a fake run says so.
_UNDECLARED_VIEWS = ("dropout", "unsafe_view", "unsafe_chunk", "unsafe_split", "lift")
# After these, a tensor is no longer in the memory that it was traced in.
_REBINDERS = ("set_", "set_data")


class Effects:
    """`after` maps each node to those that must stay before it, and `writes` to those that it changes."""

    def __init__(self, graph: fx.Graph) -> None:
        self._graph = graph
        self._parents: dict[Hashable, Hashable] = {}
        effects = {node: _effect(node) for node in graph.nodes}
        self.writes = {node: effect.writes for node, effect in effects.items()}
        self.after: dict[fx.Node, set[fx.Node]] = {node: set(node.all_input_nodes) for node in graph.nodes}
        for node, effect in effects.items():
            for shared in (*_storages(node), *_aliased(node, effect)):
                self._parents[self.memory(shared)] = self.memory(node)
        self._order(effects)

    def memory(self, item: Hashable) -> Hashable:
        """Returns one token for all the nodes that may share memory."""
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = self._parents.get(parent, parent)
            item = parent
        return item

    def _order(self, effects: dict[fx.Node, _Effect]) -> None:
        generator, everything = object(), object()
        writer: dict[Hashable, fx.Node] = {}
        readers: dict[Hashable, list[fx.Node]] = defaultdict(list)
        for node, effect in effects.items():
            if node.op == "placeholder":
                continue
            written = {self.memory(n) for n in effect.writes}
            written |= {state for state, hit in ((generator, effect.random), (everything, effect.fence)) if hit}
            for place in {everything, *map(self.memory, node.all_input_nodes), *written}:
                if place in writer:
                    self.after[node].add(writer[place])
                if place in written:
                    self.after[node].update(readers.pop(place, ()))
                    writer[place] = node
                else:
                    readers[place].append(node)

    def ordered(self, edges: Iterable[tuple[str, str]]) -> list[fx.Node]:
        """Returns the nodes in an order that obeys the edges too, delaying only those that must wait.

        Raises `graphlib.CycleError` if there is none.
        """
        nodes = list(self._graph.nodes)
        place = {node.name: i for i, node in enumerate(nodes)}
        sorter = graphlib.TopologicalSorter({place[n.name]: [place[p.name] for p in self.after[n]] for n in nodes})
        for source, target in edges:
            sorter.add(place[target], place[source])
        sorter.prepare()
        ready: list[int] = []
        order = []
        while sorter.is_active():
            for i in sorter.get_ready():
                heapq.heappush(ready, i)
            sorter.done(i := heapq.heappop(ready))
            order.append(nodes[i])
        return order


def _effect(node: fx.Node) -> _Effect:
    if node.op in ("placeholder", "get_attr", "output"):
        return _Effect()
    if node.op == "call_module" or any(map(_nodes.is_distributed, (node, *node.all_input_nodes))):
        return _FENCE
    namespace, name = _nodes.op_name(node)
    if _collectives.completes_in_place(node):
        return _Effect(writes=tuple(_tensor_inputs(node)))
    if namespace in ("aten", "prims") or _collectives.is_collective(node):
        found = _nodes.overloads(node)
        declared = [_nodes.arguments(node, op).get(a.name) for op in found for a in op._schema.arguments if a.is_write]
        return _operator_effect(node, name, found, _nodes.nodes_in(declared))
    return _FENCE if namespace else _python_effect(node)


def _python_effect(node: fx.Node) -> _Effect:
    """Judges a call of a torch function or a tensor method by the operator of the same name."""
    name = _nodes.target_name(node)
    first = _nodes.nodes_in(node.args[:1] or tuple(node.kwargs.values()))
    if node.target is getattr(operator, name, None):
        return _Effect(writes=tuple(first) if name in _IN_PLACE_OPERATORS else ())
    if node.target in _PURE_FUNCTIONS or node.target in _PURE_METHODS:
        return _Effect()
    if node.op == "call_method":
        known = hasattr(torch.Tensor, name) and _nodes.may_be_tensor(first[0])
    else:
        homes = (torch, torch.nn.functional, torch._C._nn, torch.linalg, torch.special, torch.fft)
        short = name.removeprefix("linalg_").removeprefix("special_").removeprefix("fft_")
        known = any(node.target is getattr(home, n, None) for home in homes for n in (name, short))
    if not (known and (found := _namesakes(name))):
        return _FENCE

    given = dict(node.kwargs)
    if inspect.isfunction(node.target):
        given |= zip(inspect.signature(node.target).parameters, node.args, strict=False)
    writes = _nodes.nodes_in(given.get("out"))
    if given.get("max_norm") is not None or name.startswith("_"):
        writes += node.all_input_nodes  # embeddings renormalize their weights; private ops follow no convention
    elif name.endswith("_") or given.get("inplace"):
        writes += first
    return _operator_effect(node, name, found, writes)


@functools.cache
def _namesakes(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name, None)
    return [getattr(packet, o) for o in packet.overloads()] if isinstance(packet, torch._ops.OpOverloadPacket) else []


def _operator_effect(node: fx.Node, name: str, found: list[Any], writes: list[fx.Node]) -> _Effect:
    if any(part in name for part in _UNDECLARED_WRITERS):
        writes = node.all_input_nodes
    checks = name.startswith(("_assert", "sym_constrain"))
    if name in _REBINDERS or not (writes or checks or any(op._schema.returns for op in found)):
        return _FENCE
    random = name.startswith(_UNDECLARED_RANDOM) or any(torch.Tag.nondeterministic_seeded in op.tags for op in found)
    return _Effect(tuple(writes), random)


def _tensor_inputs(node: fx.Node) -> list[fx.Node]:
    return [n for n in node.all_input_nodes if _nodes.may_be_tensor(n)]


def _storages(node: fx.Node) -> list[int]:
    """Identifies the memory of the example tensors, which the graph keeps alive."""
    return [t.untyped_storage()._cdata for t in _nodes.tensors(node) if t.layout == torch.strided]


def _aliased(node: fx.Node, effect: _Effect) -> list[fx.Node]:
    """Returns the inputs whose memory a node's result may share, beyond what the examples show."""
    inputs = _tensor_inputs(node)
    name = _nodes.target_name(node)
    if not (node.users or name in _REBINDERS) or not _nodes.may_be_tensor(node):
        return []
    if effect.fence or _collectives.completes_in_place(node) or any(part in name for part in _UNDECLARED_VIEWS):
        return inputs
    found = _nodes.overloads(node)
    # Whether reshape or contiguous copies depends on strides, which a fake run may get wrong.
    if not found and any(r.alias_info and not r.is_write for op in _namesakes(name) for r in op._schema.returns):
        return inputs
    declared = _nodes.nodes_in(
        [_nodes.arguments(node, op).get(a.name) for op in found for a in op._schema.arguments if a.alias_info]
    )
    # A composite operator, like any Python function, may return its argument without saying so.
    primitive = isinstance(node.target, torch._ops.OpOverload) and not node.target._can_decompose()
    if primitive or _collectives.is_collective(node):
        return declared
    return declared if _examples_show_aliases([node, *inputs]) else inputs


def _examples_show_aliases(nodes: list[fx.Node]) -> bool:
    """Examples share storage as the real tensors do only if they come from one fake run."""
    examples = [_nodes.tensors(n) for n in nodes]
    modes = {getattr(t, "fake_mode", None) if t.layout == torch.strided else None for ts in examples for t in ts}
    return all(examples) and len(modes) == 1 and None not in modes
