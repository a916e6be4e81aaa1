"""TensorFlow's own loaders accept rewritten SavedModels and meta graphs."""

import copy

import numpy as np
from tf_harness import TESTDATA, allreduce, disorder, open_session, run, save, serialize, tf, v1, verdict


def test_saved_model_keeps_its_variables(tmp_path):
    def step(path):
        with tf.Graph().as_default() as graph, open_session(graph) as session:
            meta = v1.saved_model.load(session, ["serve"], str(path))
            return run(session, meta.signature_def["serving_default"].outputs["out"].name)

    serialize("rewrite", TESTDATA / "saved_model_v2", "-o", tmp_path / "model")
    values, launches = step(tmp_path / "model")
    np.testing.assert_array_equal(values, step(TESTDATA / "saved_model_v2")[0])
    assert [len(ran) for ran in launches] == [3, 3]
    assert list(disorder(launches)) == []


def test_meta_graph_gains_a_merge_and_steps_stay_apart(tmp_path):
    def sums(key, name):
        parts = []
        for d in range(2):
            with tf.device(f"/device:CPU:{d}"):
                parts.append(allreduce(tf.constant([key + d]), key, f"{name}_on{d}"))
        return tf.concat(parts, 0)

    before, after = tmp_path / "before.meta", tmp_path / "after.meta"
    v1.disable_control_flow_v2()
    with tf.Graph().as_default():
        chosen = tf.cond(v1.placeholder(tf.bool, [], name="p"), lambda: sums(1, "then"), lambda: tf.constant([0, 0]))
        tf.add(chosen, sums(2, "last"), name="train")
        tf.identity(sums(3, "loss"), name="metric")
        meta = v1.train.export_meta_graph()
    v1.enable_control_flow_v2()
    # Leave it to the rewrite to declare the ops of the nodes that it adds.
    ops = meta.meta_info_def.stripped_op_list
    original = copy.deepcopy(ops)
    for i in reversed(range(len(ops.op))):
        if ops.op[i].name in ("Identity", "Merge"):
            del ops.op[i]
    save(before, meta)
    steps = "--target", "train", "--target", "metric"
    serialize("rewrite", before, "-o", after, "--policy", "key", *steps)
    assert verdict(after, *steps) == "safe"

    meta = v1.MetaGraphDef.FromString(after.read_bytes())
    assert "cond/lockstep_done" in [node.name for node in meta.graph_def.node]
    declared = {op.name: op for op in meta.meta_info_def.stripped_op_list.op}
    assert declared == {op.name: op for op in original.op}
    with tf.Graph().as_default() as graph:
        v1.train.import_meta_graph(meta)
    with open_session(graph) as session:
        for fetch, p, value, order in (
            ("train:0", True, 8, ["then", "last"]),
            ("train:0", False, 5, ["last"]),
            ("metric:0", True, 7, ["loss"]),
        ):
            values, launches = run(session, fetch, {"p:0": p})
            assert list(values) == [value, value]
            assert [launch.name for launch in launches[0]] == order
