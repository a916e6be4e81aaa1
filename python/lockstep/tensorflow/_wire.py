"""Sends a graph to the binary without its weights, and finds what came back changed.

The plan's edges are not enough to go by: leaving a branch or a function may
take new nodes, or new control outputs.

Visiting every node from Python would cost more than all the rest, so nodes stay
encoded. Two stock messages serve as shallow views: a BytesList's values are a
GraphDef's nodes (field 1), and an Any's value is a MetaGraphDef's graph (field 2).
"""

import copy
import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import tensorflow as tf
from google.protobuf.any_pb2 import Any
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import c_api_util

from lockstep import _binary
from lockstep._results import Error, Plan

_SMALL_NODE = 512  # bytes, which are not worth decoding to save
# Keys and shapes are the only constants that are read, and a shape has 254 sizes at most.
_INTEGERS = (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum)
_LARGEST_SHAPE = 4096


@dataclass
class Changes:
    """What a rewrite added to a graph or a function."""

    nodes: list[NodeDef] = field(default_factory=list)
    controls: dict[str, list[str]] = field(default_factory=dict)  # new control inputs of old nodes
    returns: dict[str, str] = field(default_factory=dict)  # a function's new control outputs
    functions: dict[str, "Changes"] = field(default_factory=dict)  # a graph's changed functions


def encode(graph: tf.Graph, *, shapes: bool) -> bytes:
    """Returns the graph's GraphDef."""
    if shapes:
        return bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
    with c_api_util.tf_buffer() as buffer, graph._c_graph.get() as c_graph:
        pywrap_tf_session.TF_GraphToGraphDef(c_graph, buffer)
        return bytes(pywrap_tf_session.TF_GetBuffer(buffer))


class Request:
    """A graph and its targets, which travel inside it since there may be too many for a command line."""

    def __init__(self, graph: bytes, collections: Mapping[str, Sequence[str]]) -> None:
        view = tf.train.BytesList.FromString(graph)
        self._nodes = view.value[:]
        for i in [i for i, node in enumerate(self._nodes) if len(node) > _SMALL_NODE and b"Const" in node]:
            view.value[i] = self._nodes[i] = _weightless(NodeDef.FromString(self._nodes[i])).SerializeToString()
        rest = _without_nodes(view)
        rest.ClearField("debug_info")
        self.library = copy.deepcopy(rest.library).function  # with its constants
        self._functions = rest.library.function
        for function in self._functions:
            for node in function.node_def:
                _weightless(node)

        meta = tf.compat.v1.MetaGraphDef()
        for name, targets in collections.items():
            meta.collection_def[name].node_list.value.extend(targets)
        view.DiscardUnknownFields()
        graph = view.SerializeToString() + rest.SerializeToString()
        self.data: bytes = Any(value=graph).SerializeToString() + meta.SerializeToString(deterministic=True)

    def rewrite(self, flags: Sequence[str]) -> tuple[Plan, Changes]:
        plan, data = _binary.rewrite_bytes(self.data, flags)
        if data == self.data:
            return plan, Changes()
        view = tf.train.BytesList.FromString(Any.FromString(data).value)
        old, new, decode = self._nodes, view.value[:], NodeDef.FromString
        differing = itertools.compress(itertools.count(), map(operator.ne, old, new))
        changes = _compare(((decode(old[i]), decode(new[i])) for i in differing), map(decode, new[len(old) :]))
        functions = _without_nodes(view).library.function if self._functions else []
        for before, after in zip(self._functions, functions, strict=True):
            if before != after:
                pairs = zip(before.node_def, after.node_def, strict=False)
                changed = _compare(pairs, after.node_def[len(before.node_def) :])
                changed.returns = {k: v for k, v in sorted(after.control_ret.items()) if k not in before.control_ret}
                changes.functions[after.signature.name] = changed
        return plan, changes


def _without_nodes(view: tf.train.BytesList) -> GraphDef:
    rest = copy.copy(view)
    rest.ClearField("value")
    return GraphDef.FromString(rest.SerializeToString())


def _weightless(node: NodeDef) -> NodeDef:
    """Empties a large constant, but for its type and shape."""
    if node.op in ("Const", "HostConst"):
        tensor = node.attr["value"].tensor
        if tensor.ByteSize() > (_LARGEST_SHAPE if tensor.dtype in _INTEGERS else _SMALL_NODE):
            tensor.CopyFrom(type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape))
    return node


def _compare(pairs: Iterable[tuple[NodeDef, NodeDef]], new_nodes: Iterable[NodeDef]) -> Changes:
    """Relies on a rewrite only appending: nodes to a body, and control inputs to a node."""
    changes = Changes(nodes=list(new_nodes))
    for before, after in pairs:
        old, new = before.input[:], after.input[:]
        added = new[len(old) :]
        if before.name != after.name or new[: len(old)] != old or not all(name[0] == "^" for name in added):
            raise Error(f"the rewrite changed {before.name} in a way that this package cannot apply")
        if added:
            changes.controls[after.name] = [name[1:] for name in added]
    return changes
