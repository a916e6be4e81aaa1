"""Takes a concrete function apart, and builds an ordered one from its definition.

Editing its graph would not do: TensorFlow runs the definition, which is fixed.
"""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph
from tensorflow.python.ops.handle_data_util import copy_handle_data

CALL = "call"


def caller(function: ConcreteFunction) -> tf.compat.v1.GraphDef:
    """Returns a graph whose node CALL calls the function."""
    with tf.Graph().as_default() as graph:
        function.add_to_graph(graph)
        args = [tf.compat.v1.placeholder(t.dtype, t.shape) for t in function.inputs]
    graph_def = graph.as_graph_def()
    call = graph_def.node.add(name=CALL, op="StatefulPartitionedCall", input=[t.op.name for t in args])
    call.attr["f"].func.name = function.function_def.signature.name
    call.attr["Tin"].list.type.extend(t.dtype.as_datatype_enum for t in function.inputs)
    call.attr["Tout"].list.type.extend(t.dtype.as_datatype_enum for t in function.outputs)
    for name, value in function.function_def.attr.items():
        if name.startswith("_Xla"):  # as a real call has them, since XLA makes an order of its own
            call.attr[name].CopyFrom(value)
    return graph_def


def rebuild(function: ConcreteFunction, revised: Mapping[str, FunctionDef]) -> ConcreteFunction:
    """Returns a function with the revised definitions, and the old one's signature and captures."""
    definition = revised[function.function_def.signature.name]
    definition.signature.name = function.graph.name  # to which TensorFlow adds a number
    for callee in revised.values():
        if callee is not definition and not context.context().has_function(callee.signature.name):
            context.context().add_function_def(callee)
    with context.eager_mode():  # so that callees are looked for in the context
        graph = function_def_to_graph(
            definition,
            structured_input_signature=function.structured_input_signature,
            structured_outputs=function.structured_outputs,
            input_shapes=[t.shape for t in function.inputs],
            propagate_device_spec=True,
            include_library_functions=True,
        )
    for old, new in zip(function.inputs + function.outputs, graph.inputs + graph.outputs, strict=True):
        new.set_shape(old.shape)
        copy_handle_data(old, new)
    inputs = dict(zip(map(id, function.inputs), graph.inputs, strict=True))
    captures = function.graph.captures
    graph.function_captures.reset_captures([c for c, _ in captures], [inputs[id(p)] for _, p in captures])
    graph.variables = function.graph.variables
    # The gradient of a branch or a loop needs the Python graphs of what it calls.
    graph._functions.update({name: f for name, f in function.graph._functions.items() if name in graph._functions})
    _restore_gradients(graph)

    ordered = ConcreteFunction.from_func_graph(graph, function.function_type, dict(function._attrs))
    ordered._arg_keywords, ordered._num_positional_args = function._arg_keywords, function._num_positional_args
    ordered.set_external_captures(function._captured_inputs)
    ordered._lockstep_original = function  # which keeps the callees that they share registered
    return ordered


def _restore_gradients(graph: tf.Graph) -> None:
    """A call made from a definition has only the runtime's gradient, which knows few ops and no custom gradient."""
    for op in graph.get_operations():
        if op.type in ("PartitionedCall", "StatefulPartitionedCall"):
            op._gradient_function = _gradient_of_call


def _gradient_of_call(op: tf.Operation, *gradients: Any) -> Any:
    owner = op.graph
    while (callee := owner._get_function(op.get_attr("f").name)) is None:
        owner = owner.outer_graph
    definition = callee.cached_definition
    with op.graph.as_default():
        graph = function_def_to_graph(definition, input_shapes=[t.shape for t in op.inputs], propagate_device_spec=True)
    for outer, inner in zip(op.inputs, graph.inputs, strict=True):
        copy_handle_data(outer, inner)
    _restore_gradients(graph)
    attrs = {name: value for name, value in definition.attr.items() if name != "_input_shapes"}
    return ConcreteFunction.from_func_graph(graph, None, attrs)._get_gradient_function()(op, *gradients)
