"""Exports a graph for the binary, without its weights.

Visiting every node from Python would cost more than all the rest, so nodes stay
encoded. Two stock messages serve as shallow views: a BytesList's values are a
GraphDef's nodes (field 1), and an Any's value is a MetaGraphDef's graph (field 2).
"""

import copy
from collections.abc import Iterable, Mapping, Sequence

import tensorflow as tf
from google.protobuf.any_pb2 import Any
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import c_api_util

_SMALL_NODE = 512  # bytes, which are not worth decoding to save
# Keys and shapes are the only constants that are read, and a shape has 254 sizes at most.
_INTEGERS = (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum)
_LARGEST_SHAPE = 4096


def encode(graph: tf.Graph, *, shapes: bool) -> bytes:
    """Returns the graph's GraphDef."""
    if shapes:
        return bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
    with c_api_util.tf_buffer() as buffer, graph._c_graph.get() as c_graph:
        pywrap_tf_session.TF_GraphToGraphDef(c_graph, buffer)
        return bytes(pywrap_tf_session.TF_GetBuffer(buffer))


class Export:
    """A graph and its targets, which travel inside it since there may be too many for a command line."""

    def __init__(self, graph: bytes, collections: Mapping[str, Sequence[str]]) -> None:
        view = tf.train.BytesList.FromString(graph)
        for i, node in enumerate(view.value[:]):
            if len(node) > _SMALL_NODE and b"Const" in node:
                view.value[i] = _weightless(NodeDef.FromString(node)).SerializeToString()
        self._rest = _without_nodes(view)
        rest = GraphDef.FromString(self._rest)
        rest.ClearField("debug_info")
        for function in rest.library.function:
            for node in function.node_def:
                _weightless(node)

        meta = tf.compat.v1.MetaGraphDef()
        for name, targets in collections.items():
            meta.collection_def[name].node_list.value.extend(targets)
        view.DiscardUnknownFields()
        graph = view.SerializeToString() + rest.SerializeToString()
        self.data: bytes = Any(value=graph).SerializeToString() + meta.SerializeToString(deterministic=True)

    def library(self) -> Iterable[FunctionDef]:
        """Returns a copy of the graph's functions, with their constants."""
        functions: Iterable[FunctionDef] = GraphDef.FromString(self._rest).library.function
        return functions


def _without_nodes(view: tf.train.BytesList) -> bytes:
    rest = copy.copy(view)
    rest.ClearField("value")
    return bytes(rest.SerializeToString())


def _weightless(node: NodeDef) -> NodeDef:
    """Empties a large constant, but for its type and shape."""
    if node.op in ("Const", "HostConst"):
        tensor = node.attr["value"].tensor
        if tensor.ByteSize() > (_LARGEST_SHAPE if tensor.dtype in _INTEGERS else _SMALL_NODE):
            tensor.CopyFrom(type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape))
    return node
