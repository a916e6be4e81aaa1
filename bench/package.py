"""Times serialize_allreduce_ops against Graph.as_graph_def on a graph of 100,000 ops."""

import os
import statistics
import time
import warnings

import tensorflow as tf

import lockstep.tensorflow

COLLECTIVES, OPS_PER_COLLECTIVE, RUNS = 1000, 100, 5


def build() -> tf.Graph:
    """Imports copies of one block, which is much quicker than calling for each op."""
    with tf.Graph().as_default() as block:
        x = tf.compat.v1.placeholder(tf.float32, [8], name="in")
        while len(block.get_operations()) < OPS_PER_COLLECTIVE - 2:
            x = tf.tanh(x * 0.5) + x
        x = tf.identity(x, name="out")
        attrs = {"group_size": 8, "group_key": 1, "merge_op": "Add", "final_op": "Id", "subdiv_offsets": [0]}
        tf.raw_ops.CollectiveReduce(input=-x, instance_key=0, name="sum", **attrs)
    first, *rest = block.as_graph_def().node
    whole = tf.compat.v1.GraphDef(node=[first], versions=block.graph_def_versions)
    for i in range(COLLECTIVES):
        source = f"{i - 1}/out" if i else "in"
        for node in rest:
            whole.node.append(node)
            whole.node[-1].name = f"{i}/{node.name}"
            whole.node[-1].input[:] = [source if name == "in" else f"{i}/{name}" for name in node.input]
        whole.node[-1].attr["instance_key"].i = i
    whole.node.add(name="train", op="NoOp", input=[f"^{i}/sum" for i in range(COLLECTIVES)])
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(whole, name="")
    return graph


def clocks() -> tuple[float, float]:
    """Returns the elapsed time, and the processor time of this process and its children."""
    return time.perf_counter(), sum(os.times()[:4])


def main() -> None:
    warnings.simplefilter("ignore", lockstep.LockstepWarning)
    graph, runs = build(), []
    for _ in range(RUNS):
        start = clocks()
        graph.as_graph_def()
        middle = clocks()
        plan = lockstep.tensorflow.serialize_allreduce_ops([graph.get_operation_by_name("train")])
        runs.append((start, middle, clocks()))
        for edge in plan.edges:
            graph.get_operation_by_name(edge.target)._remove_all_control_inputs()
    print(f"{len(graph.get_operations())} ops, median of {RUNS} runs: {plan}")
    for i, clock in enumerate(("elapsed", "processor")):
        export = statistics.median(middle[i] - start[i] for start, middle, _ in runs)
        order = statistics.median(end[i] - middle[i] for _, middle, end in runs)
        print(
            f"{clock}: as_graph_def {export:.2f} s, serialize_allreduce_ops {order:.2f} s, ratio {order / export:.2f}"
        )


if __name__ == "__main__":
    main()
