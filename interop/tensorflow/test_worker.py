"""Drives `serialize worker` from an unmodified TensorFlow client.

Connecting changes TensorFlow for the whole process, so the tests' bodies run in a child.
"""

import contextlib
import itertools
import multiprocessing
import os
import re
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow.python.eager import context

DEVICES = [f"/job:worker/replica:0/task:0/device:CPU:{i}" for i in range(2)]
KEYS = itertools.count(1)
BODIES = {}


def run_body(name, kwargs):
    try:
        BODIES[name](**kwargs)
    except BaseException:
        return traceback.format_exc()
    return None


def connect(address):
    tf.config.experimental_connect_to_host(address)


@pytest.fixture(scope="module")
def client():
    command = [os.environ["SERIALIZE"], "worker", "--listen", "127.0.0.1:0", "--cpus", "2", "--timeout", "5s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
        pool = multiprocessing.get_context("spawn").Pool(1)
        try:
            address = re.search(r"grpc://(\S+)", worker.stdout.readline())[1]
            pool.apply_async(connect, [address]).get(120)
            yield pool
        finally:
            worker.terminate()
            pool.terminate()
        assert worker.wait(15) == 0


def in_client(*cases):
    """Makes a test of a body, to be run once for each dict of arguments."""

    def decorate(body):
        BODIES[body.__name__] = body

        @pytest.mark.parametrize("kwargs", cases or [{}], ids=lambda case: "-".join(map(str, case.values())))
        def test(client, kwargs):
            failure = client.apply_async(run_body, [body.__name__, kwargs]).get(30)
            assert failure is None, failure

        return test

    return decorate


def all_reduce(x, group, key, final_op="Id"):
    """TensorFlow orders no two of these."""
    return tf.raw_ops.CollectiveReduce(
        input=x, group_size=2, group_key=group, instance_key=key, subdiv_offsets=[0], merge_op="Add", final_op=final_op
    )


def on(rank, f, *args):
    with tf.device(DEVICES[rank]):
        return f(*args)


def call(how, f, *args):
    """Under the worker's scope a function is sent whole. Outside it, the client splits it by device."""
    return on(0, f, *args) if how == "whole" else f(*args)


def assert_serves_on():
    """An error ends the client's stream, and also fails whatever the client sends on it before it has ended."""
    with contextlib.suppress(tf.errors.OpError):
        context.async_wait()
    assert on(0, tf.add, 1, 2).numpy() == 3


HOW = {"how": "whole"}, {"how": "split"}


@in_client(*HOW)
def test_unordered_collectives_on_two_devices(how):
    group, count = next(KEYS), 12

    @tf.function
    def step(x):
        sums = {}
        for rank, order in enumerate([range(count), reversed(range(count))]):
            with tf.device(DEVICES[rank]):
                y = x
                for key in order:  # equal sizes, ready in opposite orders
                    y = y + 1.0
                    sums[rank, key] = all_reduce(y * (rank + 1.0), group, key + 1)
        return sums

    for x in range(10):
        for (_, key), got in call(how, step, tf.fill([3], float(x))).items():
            assert_array_equal(got.numpy(), [(x + key + 1) + 2 * (x + count - key)] * 3)


@in_client(*HOW)
def test_variable_trained_over_steps(how):
    group, rng = next(KEYS), np.random.default_rng(0)
    xs, ys = rng.normal(size=(2, 8, 3)).astype("f"), rng.normal(size=(2, 8, 1)).astype("f")
    weights = [on(rank, tf.Variable, np.zeros((3, 1), "f")) for rank in range(2)]

    @tf.function
    def gradient(w, x, y):
        return tf.matmul(x, tf.matmul(x, w) - y, transpose_a=True) / 8.0

    @tf.function
    def train():
        for rank, w in enumerate(weights):
            with tf.device(DEVICES[rank]):
                w.assign_sub(0.1 * all_reduce(gradient(w, xs[rank], ys[rank]), group, 1, "Div"))

    want = np.zeros((3, 1))
    for _ in range(6):
        call(how, train)
        want -= 0.1 * np.mean([x.T @ (x @ want - y) / 8 for x, y in zip(xs, ys, strict=True)], axis=0)
        for rank, w in enumerate(weights):
            assert_allclose(on(rank, w.read_value).numpy(), want, rtol=1e-4)


@in_client()
def test_eager_variable():
    with tf.device(DEVICES[1]):
        v = tf.Variable([1, 2])
        before = v.read_value()
        for _ in range(3):
            v.assign_add([10, 20])
        assert_array_equal(v.numpy(), [31, 62])
        assert_array_equal(before.numpy(), [1, 2])


@in_client()
def test_eager_collectives_from_one_thread():
    keys = {"group_size": 2, "group_key": next(KEYS), "instance_key": 1}
    xs = [on(rank, tf.identity, np.float32([rank + 1, 5])) for rank in range(2)]

    def both(op):
        return [y.numpy() for y in [on(rank, op, rank) for rank in range(2)]]

    def reduce(rank):
        return tf.raw_ops.CollectiveReduceV2(input=xs[rank], ordering_token=[], merge_op="Mul", final_op="Id", **keys)

    def gather(rank):
        return tf.raw_ops.CollectiveGatherV2(input=xs[rank], ordering_token=[], **keys)

    def broadcast(rank):
        if rank == 1:
            return tf.raw_ops.CollectiveBcastSendV2(input=xs[rank], **keys)
        return tf.raw_ops.CollectiveBcastRecvV2(T=tf.float32, shape=[2], **keys)

    assert_array_equal(both(reduce), [[2, 25]] * 2)
    assert_array_equal(both(gather), [[1, 5, 2, 5]] * 2)
    assert_array_equal(both(broadcast), [[2, 5]] * 2)


def part(rank, group, first, second, chained):
    """Returns a function that holds one device's part of two collectives."""

    @tf.function
    def f(x):
        with tf.device(DEVICES[rank]):
            a = all_reduce(x * float(first), group, first)
            with tf.control_dependencies([a] if chained else []):
                b = all_reduce(x * x * float(second), group, second)
        return {first: a, second: b}

    return f


def side_by_side(parts):
    def run(rank):
        return {key: y.numpy() for key, y in parts[rank](np.float32([rank + 1])).items()}

    with ThreadPoolExecutor(2) as threads:
        return [threads.submit(run, rank) for rank in range(2)]


@in_client()
def test_parts_with_the_same_dependencies_agree():
    group = next(KEYS)
    parts = [part(0, group, 1, 2, chained=False), part(1, group, 2, 1, chained=False)]
    for _ in range(5):
        assert [f.result() for f in side_by_side(parts)] == [{1: 1 + 4, 2: 2 + 4}] * 2


@in_client()
def test_parts_that_disagree_fail_and_name_the_swap():
    group = next(KEYS)  # alone, rank 0 cannot know that its peer needs key 2 first
    for future in side_by_side([part(0, group, 1, 2, chained=False), part(1, group, 2, 1, chained=True)]):
        with pytest.raises(tf.errors.FailedPreconditionError, match=r"(?s)swap.*CPU:0.*key 1.*CPU:1.*key 2"):
            future.result()


@in_client(*HOW)
def test_threads_that_share_a_key_get_no_mixed_sum(how):
    group = next(KEYS)

    @tf.function
    def step(x):
        return [on(rank, all_reduce, x, group, 1) for rank in range(2)]

    def run(x, steps):
        for _ in range(steps):
            assert_array_equal([y.numpy() for y in call(how, step, tf.constant([x]))], [[2 * x]] * 2)

    run(1.0, 1)
    with ThreadPoolExecutor(2) as threads:
        for future in [threads.submit(run, x, 100) for x in (1.0, 10.0)]:
            if error := future.exception():
                assert how == "split" and "crossed" in str(error) and "No data has moved" in str(error), error


@in_client(*HOW)
def test_deadlock_is_refused(how):
    group = next(KEYS)

    @tf.function
    def crossed(x):
        return [
            on(rank, lambda a, b: all_reduce(all_reduce(x, group, a), group, b), *keys)
            for rank, keys in enumerate([(1, 2), (2, 1)])
        ]

    # The refusal ends the client's stream, and the call behind it fails as it may.
    with pytest.raises(tf.errors.OpError):
        [y.numpy() for y in call(how, crossed, tf.ones([2]))]
    # A client that splits the function sends the parts anyway, and they swap.
    with pytest.raises(tf.errors.FailedPreconditionError, match="refused: deadlock" if how == "whole" else "swap"):
        [y.numpy() for y in call(how, crossed, tf.ones([2]))]
    assert_serves_on()


@in_client(*HOW)
def test_keys_passed_as_arguments(how):
    keys = {"group_size": 2, "group_key": next(KEYS), "merge_op": "Max", "final_op": "Id"}
    # Without a token each, TensorFlow would chain the two members, which is a deadlock.
    tokens = [on(rank, tf.Variable, 0.0) for rank in range(2)]

    @tf.function
    def step(x, key):
        def reduce(rank):
            token = [tokens[rank].handle]
            return tf.raw_ops.CollectiveReduceV2(input=x + rank, instance_key=key, ordering_token=token, **keys)

        return [on(rank, reduce, rank) for rank in range(2)]

    assert_array_equal([y.numpy() for y in call(how, step, tf.ones([2]), tf.constant(7))], [[2, 2]] * 2)


@in_client()
def test_missing_op_is_named():
    with pytest.raises(tf.errors.NotFoundError, match="Cumsum"):
        on(0, tf.function(tf.cumsum), np.float32([1, 2])).numpy()
    assert_serves_on()


@in_client()
def test_kernels_agree_with_tensorflow():
    rng = np.random.default_rng(1)
    shapes = [(), (1,), (3,), (2, 1), (2, 3), (4, 1, 3), (1, 2, 1), (0, 1, 1, 1)]
    for a, b in itertools.product(shapes, repeat=2):
        x, y = rng.normal(size=a), rng.normal(size=b)
        for op in tf.add, tf.subtract, tf.multiply, tf.realdiv:
            assert_array_equal(on(0, op, x, y).numpy(), op(x, y).numpy(), strict=True)
    x = rng.integers(-9, 9, size=(2, 3))
    for flip_a, flip_b in itertools.product([False, True], repeat=2):
        args = x.T if flip_a else x, x if flip_b else x.T, flip_a, flip_b
        assert_array_equal(on(1, tf.matmul, *args).numpy(), x @ x.T, strict=True)
