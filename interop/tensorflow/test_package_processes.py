"""The installed package in separate processes. Run as a script, this file is one of them."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import pytest
import tensorflow as tf

v1 = tf.compat.v1
pytest_plugins = ["packaged"]


def allreduce(x, key, size=2):
    return tf.raw_ops.CollectiveReduce(
        input=x, group_size=size, group_key=1, instance_key=key, merge_op="Add", final_op="Id", subdiv_offsets=[0]
    )


def clipped_model():
    """Every gradient waits for their joint norm, so ties among 100 collectives decide the order."""
    import lockstep

    with tf.Graph().as_default() as graph:
        x, weights = v1.placeholder(tf.float32, [2, 4]), []
        for _ in range(50):
            weights += [tf.Variable(tf.ones([4, 4])), tf.Variable(tf.ones([4]))]
            x = tf.tanh(x @ weights[-2] + weights[-1])
        gradients, _ = tf.clip_by_global_norm(tf.gradients(tf.reduce_sum(x), weights), 1.0)
        train = tf.group(
            [w.assign_sub(allreduce(g, k, 8)) for k, (w, g) in enumerate(zip(weights, gradients, strict=True))]
        )
    lockstep.tensorflow.serialize_allreduce_ops([train])
    collectives = [op for op in graph.get_operations() if op.type == "CollectiveReduce"]
    return sorted([c.name, op.name] for op in collectives for c in op.control_inputs)


def skewed(rank, size=4):
    """Each rank's second collective is the deeper one, so their wave orders are opposite."""
    with tf.Graph().as_default(), tf.device(f"/job:worker/task:{rank}/cpu:0"):
        first, second = (2, 1) if rank else (1, 2)
        x = v1.placeholder_with_default(tf.ones([size]), [size])
        results = {first: allreduce(x * first, first), second: allreduce(tf.abs(tf.square(x)) * second, second)}
    return [results[1], results[2]]


def worker(*addresses):
    import lockstep

    rank = int(os.environ["RANK"])
    config = v1.ConfigProto(operation_timeout_in_ms=60_000)
    config.experimental.collective_group_leader = "/job:worker/replica:0/task:0"
    server = tf.distribute.Server({"worker": list(addresses)}, "worker", rank, config=config)
    targets = skewed(rank)
    assert lockstep.tensorflow.serialize_allreduce_ops(targets, timeout=120).proved
    options = v1.RunOptions()
    options.experimental.collective_graph_key = 1
    session = v1.Session(server.target, targets[0].graph, config)
    print(json.dumps([float(v[0]) for v in session.run(targets, options=options)]), flush=True)
    sys.stdin.read()  # the peer may still need this server


def eager_function():
    import lockstep

    module = tf.Module()
    module.weight = tf.Variable(2.0)

    @tf.function
    def pair(x):
        # Groups of one, since some builds ignore a request for more CPU devices at random.
        return tf.add_n([allreduce(x * k, k, size=1) for k in (1, 2)])

    step = tf.function(lambda x, scale: {"y": pair(x * module.weight) * scale})
    original = step.get_concrete_function(tf.TensorSpec([4]), 10.0)
    ordered = lockstep.tensorflow.serialize(original)
    assert ordered is not original
    assert ordered.variables == original.variables
    del step, original
    first = ordered(x=tf.ones([4]))["y"]
    module.weight.assign(1.0)
    return [float(first[0]), float(ordered(tf.ones([4]))["y"][0]), *gradients()]


def gradients():
    """Differentiates an ordered function and a plain one, through the calls and the custom gradient inside."""
    import lockstep

    weight = tf.Variable(2.0)
    steep = tf.custom_gradient(lambda x: (x * 1, lambda upstream: upstream * 7))
    scale = tf.function(lambda x: steep(x) * weight)

    @tf.function
    def inner(x):
        return scale(x) + tf.stop_gradient(tf.add_n([allreduce(tf.ones([4]) * k, k, size=1) for k in (3, 4)]))

    def trace():
        step = tf.function(lambda x: inner(x) + tf.cond(x[0] > 0, lambda: scale(x), lambda: x))
        return step.get_concrete_function(tf.TensorSpec([4]))

    ordered = lockstep.tensorflow.serialize(original := trace())
    assert ordered is not original
    for function in ordered, trace():
        with tf.GradientTape() as tape:
            tape.watch(x := tf.ones([4]))
            y = function(x)
        yield [float(tf.reduce_max(g)) for g in tape.gradient(y, [x, weight])]


def start(*args, **env):
    command = [sys.executable, "-W", "ignore", __file__, *map(str, args)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | env)


def results(processes):
    """Returns the line that each process prints, and ends them all."""
    with ThreadPoolExecutor(len(processes)) as pool:
        try:
            return list(map(json.loads, pool.map(lambda p: p.stdout.readline(), processes, timeout=240)))
        finally:
            for process in processes:
                process.kill()
                process.wait()


def test_eight_processes_get_one_order(lockstep):
    chains = results([start("clipped_model") for _ in range(8)])
    assert len(chains[0]) == 99
    assert chains == chains[:1] * 8


def test_skewed_ranks_agree_alone_unless_they_ask_for_waves(lockstep):
    order = lockstep.tensorflow.serialize_allreduce_ops
    with pytest.warns(lockstep.LockstepWarning, match="same collectives"):
        alone = [order(skewed(rank)) for rank in range(2)]
    assert [(plan.order, plan.proved) for plan in alone] == [(("1", "2"), False)] * 2
    assert alone[0].condition in str(alone[0])
    with pytest.warns(lockstep.LockstepWarning, match="same graph"):
        assert [order(skewed(rank), policy="wave").order for rank in range(2)] == [("1", "2"), ("2", "1")]


def test_skewed_ranks_that_share_a_launcher_agree_and_run_to_the_end(lockstep):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        addresses = [f"127.0.0.1:{s.getsockname()[1]}" for s in sockets]
    launcher = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": addresses.pop().partition(":")[2]}
    workers = [start("worker", *addresses, RANK=str(rank), **launcher) for rank in range(2)]
    assert results(workers) == [[2, 4]] * 2


def test_every_rank_hears_of_a_mismatch(lockstep, tmp_path):
    order, store = lockstep.tensorflow.serialize_allreduce_ops, (tmp_path / "store").as_uri()
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(order, skewed(rank, 4 + rank), store=store, rank=rank, ranks=2) for rank in range(2)]
    assert [call.exception().report.verdict for call in calls] == ["mismatch"] * 2


def test_one_store_serves_several_calls(lockstep, tmp_path):
    order, store = lockstep.tensorflow.serialize_allreduce_ops, (tmp_path / "store").as_uri()

    def main(rank):
        return [order(skewed(rank, size), store=store, rank=rank, ranks=2).digest for size in (4, 5, 6)]

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(main, range(2))
    assert first == second


def test_a_rank_that_does_not_turn_up(lockstep, tmp_path):
    store = (tmp_path / "store").as_uri()
    with pytest.raises(lockstep.Error, match="rank 1"):
        lockstep.tensorflow.serialize_allreduce_ops(skewed(0), store=store, rank=0, ranks=2, timeout=0.3)


def test_an_ordered_function_runs_eagerly_and_keeps_its_gradients(lockstep):
    assert results([start("eager_function")]) == [[60, 30, [28, 8], [28, 8]]]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
