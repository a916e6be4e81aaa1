"""The control flow that TensorFlow writes for gradients is read without a false alarm."""

import numpy as np
import pytest
from tf_harness import (
    DEVICES,
    allreduce,
    build,
    disorder,
    imported,
    load,
    open_session,
    run,
    save,
    serialize,
    tf,
    v1,
    verdict,
)


def training_step():
    p, outputs = v1.placeholder(tf.bool, [], name="p"), []
    for d in range(DEVICES):
        with tf.device(f"/device:CPU:{d}"):
            x = allreduce(tf.constant([0.25, 0.5 * d]), 1, f"input_on{d}")
            weights = [v1.placeholder_with_default([0.5 + k, 1.0], [2]) for k in range(3)]
            outputs += [
                allreduce(g, 10 + k, f"grad{k}_on{d}")
                for k, g in enumerate(tf.gradients(model(p, x, *weights), weights))
            ]
    tf.concat(outputs, 0, name="out")


def model(p, x, u, v, w):
    def loop(x, body):
        return tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, body(x)), [0, x])[1]

    def branch(x):
        return tf.cond(x[0] > 0.3, lambda: tf.tanh(x * v), lambda: x + v)

    h = tf.cond(p, lambda: branch(loop(x * u, lambda x: x * u)), lambda: x - u)
    return tf.reduce_sum(loop(h, lambda x: loop(branch(x), lambda x: tf.sin(x) * w)))


@pytest.mark.parametrize("control_flow_v2", [False, True])
def test_gradients_of_branches_and_loops(control_flow_v2, tmp_path):
    before, after = tmp_path / "before.pb", tmp_path / "after.pb"
    assert verdict(save(before, build(training_step, control_flow_v2=control_flow_v2))) == "racy"
    serialize("rewrite", before, "-o", after)
    assert verdict(after) == "safe"
    with open_session(imported(load(before))) as old, open_session(imported(load(after))) as new:
        for p in False, True:
            values, launches = run(new, "out:0", {"p:0": p})
            np.testing.assert_allclose(values, run(old, "out:0", {"p:0": p})[0], rtol=1e-6)
            assert list(disorder(launches)) == []
