"""Keyless allreduces pair by launch order, as NCCL's do, so a race between them gives wrong sums."""

import time

import numpy as np
from tf_harness import TESTDATA, build, imported, load, open_session, run, save, serialize, tf, v1, verdict

SUMS = [f"d{d}/{name}:0" for d in range(2) for name in "ab"]


def sums_and_expected(path):
    """Runs the graph with a's input late on device 0, and b's on device 1."""
    graph_def = load(path)
    with tf.Graph().as_default() as graph:
        values = {
            f"d{d}/x_{name}:0": np.arange(4, dtype=np.float32) + d + 100 * (name == "b")
            for d in range(2)
            for name in "ab"
        }
        inputs = {name: tf.constant(value) for name, value in values.items()}
        for name in "d0/x_a:0", "d1/x_b:0":
            inputs[name] = v1.py_func(lambda x: time.sleep(0.3) or x, [inputs[name]], tf.float32)
        tf.import_graph_def(graph_def, input_map=inputs, name="")
    with open_session(graph) as session:
        sums, _ = run(session, SUMS)
    return np.array(sums), np.array([values[f"d0/x_{name}:0"] + values[f"d1/x_{name}:0"] for name in "abab"])


def test_wrong_sums_before_and_right_sums_after(tmp_path):
    before, after = TESTDATA / "race_v3.pbtxt", tmp_path / "race_v3.pbtxt"
    assert verdict(before) == "racy"
    assert not np.array_equal(*sums_and_expected(before))

    serialize("rewrite", before, "-o", after)
    assert verdict(after) == "safe"
    np.testing.assert_array_equal(*sums_and_expected(after))


@tf.custom_gradient
def first_of(x, _other):
    return x * 1, lambda grad: (grad, None)


def sums_through_a_custom_gradient():
    """b seems to follow a, but only by an IdentityN, which Grappler takes out."""

    def slowly(x):
        square = tf.fill([400, 400], x[0])
        for _ in range(8):
            square = tf.tanh(square @ square)
        return x + tf.reduce_sum(square) * 1e-20

    def total(x, communicator, name):
        return tf.raw_ops.CollectiveReduceV3(
            input=x, communicator=communicator, group_assignment=[], reduction="Add", name=name
        )

    sums = []
    for d in range(2):
        with tf.device(f"/device:CPU:{d}"):
            communicator = tf.raw_ops.CollectiveInitializeCommunicator(group_key=1, rank=d, group_size=2)
            x = v1.placeholder(tf.float32, [1], name=f"x{d}")
            a = total(x if d else slowly(x), communicator, f"d{d}/a")
            sums += [a, total(first_of(slowly(x * 100) if d else x * 100, a), communicator, f"d{d}/b")]
    tf.concat(sums, 0, name="out")


def test_an_identity_n_orders_nothing(tmp_path):
    def sums(path):
        with open_session(imported(load(path))) as session:
            return list(run(session, "out:0", {"x0:0": [1], "x1:0": [1]})[0])

    before, after = save(tmp_path / "before.pb", build(sums_through_a_custom_gradient)), tmp_path / "after.pb"
    assert verdict(before) == "racy"
    assert sums(before) != [2, 200, 2, 200]

    serialize("rewrite", before, "-o", after)
    assert verdict(after) == "safe"
    assert sums(after) == [2, 200, 2, 200]
