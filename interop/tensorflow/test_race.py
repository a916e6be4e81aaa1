"""Keyless allreduces pair by launch order, as NCCL's do, so a race between them gives wrong sums."""

import time

import numpy as np
from tf_harness import TESTDATA, load, open_session, run, serialize, tf, v1, verdict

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
