"""Times serialize_allreduce_ops against Graph.as_graph_def on a graph of 100,000 ops."""

import statistics
import time
import warnings

import tensorflow as tf

import lockstep.tensorflow

OPS, OPS_PER_COLLECTIVE, RUNS = 100_000, 100, 5


def build() -> tf.compat.v1.GraphDef:
    with tf.Graph().as_default() as graph:
        x, sums = tf.compat.v1.placeholder(tf.float32, [8]), []
        for key in range(OPS // OPS_PER_COLLECTIVE):
            for _ in range((OPS_PER_COLLECTIVE - 2) // 7):
                x = tf.nn.relu(tf.tanh(x * 0.5) + tf.sigmoid(tf.square(x)))
            sums.append(
                tf.raw_ops.CollectiveReduce(
                    input=-x,
                    group_size=8,
                    group_key=1,
                    instance_key=key,
                    merge_op="Add",
                    final_op="Id",
                    subdiv_offsets=[0],
                )
            )
        tf.group(sums, name="train")
    return graph.as_graph_def()


def main() -> None:
    warnings.simplefilter("ignore", lockstep.LockstepWarning)
    graph_def, exports, orders = build(), [], []
    for _ in range(RUNS):
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        start = time.perf_counter()
        graph.as_graph_def()
        middle = time.perf_counter()
        plan = lockstep.tensorflow.serialize_allreduce_ops([graph.get_operation_by_name("train")])
        exports.append(middle - start)
        orders.append(time.perf_counter() - middle)
    export, order = statistics.median(exports), statistics.median(orders)
    print(f"{len(graph_def.node)} ops, median of {RUNS} runs: {plan}")
    print(f"as_graph_def {export:.2f} s, serialize_allreduce_ops {order:.2f} s, ratio {order / export:.2f}")


if __name__ == "__main__":
    main()
