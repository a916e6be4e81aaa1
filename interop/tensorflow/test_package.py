"""The installed package on live TensorFlow graphs and functions."""

import os

import numpy as np
import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf
from tensorflow.python.framework.function import Defun
from tf_harness import DEVICES, allreduce, disorder, open_session, run

v1 = tf.compat.v1
pytest_plugins = ["packaged"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def order(lockstep):
    return lockstep.tensorflow.serialize_allreduce_ops


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


@pytest.fixture
def v1_control_flow():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


@pytest.fixture
def verdict(lockstep, tmp_path):
    def of(graph, targets):
        (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
        return lockstep.verify(tmp_path / "graph.pb", steps=[[t.name for t in targets]]).verdict

    return of


def on_each_device(make):
    results = []
    for d in range(DEVICES):
        with tf.device(f"/cpu:{d}"):
            results += make(d)
    return results


def value(x):
    return v1.placeholder_with_default(tf.fill([4], float(x)), [4])


def sums(count=3):
    return on_each_device(lambda d: [allreduce(value(d + k) * 2, k, f"sum{k}_on{d}") for k in range(1, count + 1)])


def test_readme(lockstep, readme, graph, verdict):
    results = sums()
    train_op = tf.group(results)
    assert verdict(graph, [train_op]) == "racy"
    exec(readme("tensorflow"), {"train_op": train_op})
    assert verdict(graph, [train_op]) == "safe"
    with open_session(graph) as session:
        for _ in range(10):
            values, launches = run(session, results)
            assert [v[0] for v in values] == [6, 10, 14] * DEVICES
            assert len(launches[0]) == 3
            assert list(disorder(launches)) == []


@pytest.mark.parametrize("serialize_inputs", [True, False])
def test_plan_lists_the_edges_and_a_second_call_adds_none(order, graph, serialize_inputs):
    results = sums()
    plan = order(results, serialize_inputs)
    edges = {(c.name, op.name) for op in graph.get_operations() for c in op.control_inputs}
    assert edges == {(e.source, e.target) for e in plan.edges}
    assert len(edges) == (8 if serialize_inputs else 4)
    assert plan.proved
    assert str(plan).startswith(f"added {len(edges)} control edges")
    before = graph.as_graph_def()
    assert order(results, serialize_inputs).edges == ()
    assert graph.as_graph_def() == before


def test_only_the_targets_are_ordered(order, graph):
    results = sums()
    plan = order({"fetches": (results[0], [results[1].op]), "more": results[3:5]}, False)
    assert {e.target for e in plan.edges} == {"sum2_on0", "sum2_on1"}


def test_more_targets_than_a_command_line_holds(order, graph):
    targets = sums() + [tf.no_op(name="n" * 250) for _ in range(1000)] + [tf.Variable(1.0)]
    assert len(order(iter(targets), False).edges) == 4


def test_bad_targets(order, lockstep):
    with pytest.raises(ValueError, match="empty"):
        order([])
    for target in (tf.constant(1.0), "train", None):
        with pytest.raises(TypeError, match=r"tf\.Graph"):
            order([target])
    with tf.Graph().as_default():
        a = tf.no_op()
    with tf.Graph().as_default(), pytest.raises(ValueError, match="different graphs"):
        order([a, tf.no_op()])
    with pytest.raises(lockstep.Error, match="policy"):
        order([a], policy="fastest")
    with pytest.raises(lockstep.Error, match=r"tf\.function"):
        order(tf.function(lambda: tf.constant(1.0)).get_concrete_function().outputs)


def test_print_dag(order, graph, tmp_path, capsys):
    train = tf.group(sums(1), name="train")
    order([train], print_dag=True)
    printed = capsys.readouterr().out
    assert "CollectiveReduce sum1_on0 float32 [4]\n" in printed
    assert printed.split("\n\n")[-2].startswith("NoOp train ")
    order([train], print_dag=tmp_path / "dag")
    assert (tmp_path / "dag").read_text() == printed
    order([train], print_dag=bytes(tmp_path / "other"))
    assert (tmp_path / "other").read_text() == printed
    assert capsys.readouterr().out == ""


def test_a_deadlock_raises_and_changes_nothing(order, lockstep, graph):
    def crossed(d):
        first = allreduce(value(1), 1 + d, f"first_on{d}")
        return [allreduce(first, 2 - d, f"second_on{d}"), allreduce(value(1), 3, f"free_on{d}")]

    targets = on_each_device(crossed)
    before = graph.as_graph_def()
    with pytest.raises(lockstep.UnsafeError, match="first_on0") as caught:
        order(targets)
    assert caught.value.report.verdict == "deadlock"
    assert graph.as_graph_def() == before


def test_an_interrupted_edit_is_undone(order, graph, monkeypatch):
    targets = sums()
    before, add, calls = graph.as_graph_def(), tf.Operation._add_control_inputs, []

    def interrupted(op, sources):
        calls.append(op)
        if len(calls) == 3:
            raise KeyboardInterrupt
        add(op, sources)

    monkeypatch.setattr(tf.Operation, "_add_control_inputs", interrupted)
    with pytest.raises(KeyboardInterrupt):
        order(targets)
    assert graph.as_graph_def() == before


@pytest.mark.parametrize("state", ["has run", "has not run", "closed", "of another graph"])
def test_a_session_that_would_miss_the_edges_is_an_error(order, lockstep, graph, state):
    targets = sums()
    before = graph.as_graph_def()
    with open_session(tf.Graph() if state == "of another graph" else graph) as session:
        if state in ("has run", "closed"):
            session.run(targets)
        if state == "closed":
            session.close()
        if state == "has run":
            with pytest.raises(lockstep.Error, match="already run"):
                order(targets)
            assert graph.as_graph_def() == before
            return
        assert order(targets).edges
        if state == "has not run":
            metadata = v1.RunMetadata()
            session.run(targets, options=v1.RunOptions(output_partition_graphs=True), run_metadata=metadata)
            nodes = {node.name: node for part in metadata.partition_graphs for node in part.node}
            assert "^sum1_on0" in nodes["sum2_on0"].input
            assert order(targets).edges == ()  # which a session that has run does not miss


def training_and_metric(held_out=False):
    """The metric is the deeper collective, and has the later key."""
    job = {"train": [], "metric": [], "count": [], "feed": {}}
    for d in range(DEVICES):
        with tf.device(f"/cpu:{d}"):
            x, labels = v1.placeholder(tf.float32, [4], "x"), v1.placeholder(tf.float32, [4], "labels")
            count = v1.get_variable(f"count{d}", initializer=0.0, use_resource=True)
            job["train"].append(allreduce(x * labels * count.assign_add(1.0), 1, f"grad_on{d}"))
            if held_out:
                x = v1.placeholder(tf.float32, [4], "held_out")
            job["feed"][x] = [1.0] * 4
            for _ in range(8):
                x = tf.abs(x)
            job["metric"].append(allreduce(x, 2, f"metric_on{d}"))
            job["count"].append(count)
    return job


@pytest.mark.parametrize("declared", [False, True])
def test_a_metric_can_still_be_fetched_alone(order, graph, verdict, declared):
    job = training_and_metric()
    init, both = v1.global_variables_initializer(), job["train"] + job["metric"]
    assert order(both, steps=[job["metric"]] if declared else None).proved
    assert verdict(graph, both) == "safe"
    with open_session(graph) as session:
        session.run(init)
        assert [v[0] for v in session.run(job["metric"], job["feed"])] == [DEVICES] * DEVICES
        assert session.run(job["count"]) == [0] * DEVICES


def test_outputs_that_no_order_suits_must_be_declared(order, lockstep, graph):
    job = training_and_metric(held_out=True)
    both, before = job["train"] + job["metric"], graph.as_graph_def()
    with pytest.raises(lockstep.UnsafeError, match=r"(?s)fetching \w+_on0 would also.*steps="):
        order(both)
    assert graph.as_graph_def() == before
    apart = order(both, steps=[job["train"], job["metric"]])
    assert apart.proved
    assert apart.edges == ()
    assert len(order(both, False, steps=[both]).edges) == DEVICES
    with pytest.raises(TypeError, match="steps must be a list"):
        order(both, steps=both[0])


def test_weights_stay_in_the_process(order, lockstep, graph, monkeypatch):
    weights = [np.random.default_rng(0).random(n, np.float32) for n in (256, 1 << 20)]
    inside = tf.function(lambda: tf.constant(weights[1] + 1))()
    inputs = [*map(tf.constant, weights), inside, tf.constant(np.arange(1 << 20))]
    targets = on_each_device(lambda d: [allreduce(x, k, f"sum{k}_on{d}") for k, x in enumerate(inputs, 1)])
    sent, real = [], lockstep._binary._run
    monkeypatch.setattr(lockstep._binary, "_run", lambda args, stdin: sent.append(stdin) or real(args, stdin))
    assert order(targets).proved
    assert sum(map(len, sent)) < 10_000
    assert weights[0].tobytes() not in b"".join(sent)
    assert np.array_equal(tf.make_ndarray(inputs[1].op.get_attr("value")), weights[1])


def test_v1_cond_in_a_finalized_graph(order, graph, v1_control_flow, verdict):
    taken = v1.placeholder(tf.bool, [])

    def step(d):
        x = value(d + 1)
        inner = tf.cond(taken, lambda: allreduce(x, 1, f"yes_on{d}"), lambda: allreduce(2 * x, 2, f"no_on{d}"))
        late = tf.tanh(tf.tanh(tf.tanh(tf.tanh(tf.tanh(tf.tanh(0 * x)))))) + 10
        return [inner, allreduce(late, 3, f"late_on{d}"), allreduce(x, 4, f"early_on{d}")]

    targets = on_each_device(step)
    graph.finalize()
    count = len(graph.get_operations())
    with graph.name_scope("open"), tf.device("/cpu:1"):
        order(targets, steps=[targets])
    assert len(graph.get_operations()) > count  # leaving a branch takes new nodes
    assert graph.finalized
    assert verdict(graph, targets) == "safe"
    with open_session(graph) as session:
        for flag in (True, False):
            values, launches = run(session, targets, {taken: flag})
            assert [v[0] for v in values] == [3 if flag else 6, 20, 3] * DEVICES
            assert list(disorder(launches)) == []


def test_v1_loop(order, graph, v1_control_flow, verdict):
    def body(i, *xs):
        return i + 1, *on_each_device(lambda d: [allreduce(xs[2 * d + k], 1 + k, f"in{k}_on{d}") for k in range(2)])

    start = on_each_device(lambda d: [value(1), value(10)])
    targets = [*tf.while_loop(lambda i, *_: i < 3, body, [0, *start])[1:]]
    targets += on_each_device(lambda d: [allreduce(value(5), 9, f"beside_on{d}")])
    order(targets)
    assert verdict(graph, targets) == "safe"
    with open_session(graph) as session:
        values, launches = run(session, targets)
    assert [v[0] for v in values] == [8, 80, 8, 80, 10, 10]
    assert list(disorder(launches)) == []


def test_a_v1_loop_that_feeds_a_collective(order, graph, v1_control_flow):
    def step(d):
        looped = tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, 2 * x), [0, value(1)])[1]
        return [allreduce(value(5), 1, f"early_on{d}"), allreduce(looped, 2, f"late_on{d}")]

    targets = on_each_device(step)
    order(targets)
    with open_session(graph) as session:
        values, launches = run(session, targets)
    assert [v[0] for v in values] == [10, 16] * DEVICES
    assert list(disorder(launches)) == []


def pair(x, key):
    return tf.add_n(on_each_device(lambda d: [allreduce(x * k, key + k, f"sum{key + k}_on{d}") for k in (1, 2)]))


def test_functions_of_a_live_graph(order, graph, verdict):
    scale = tf.function(lambda x: pair(x * np.full(4, 2, np.float32), 10))
    targets = [
        tf.function(lambda x: scale(x))(value(1)),
        tf.cond(v1.placeholder_with_default(True, []), lambda: pair(value(1), 20), lambda: value(0)),
        tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, pair(y, 30)), [0, value(1)])[1],
        *sums(1),
    ]
    assert verdict(graph, targets) == "racy"
    order(targets)
    assert verdict(graph, targets) == "safe"
    assert order(targets).edges == ()
    with open_session(graph) as session:
        values, launches = run(session, targets)
    assert [v[0] for v in values] == [24, 12, 144, 6, 6]
    assert len(launches[0]) == 9
    assert list(disorder(launches)) == []


def test_a_function_that_cannot_be_replaced_is_refused(order, lockstep, graph):
    targets = [Defun(tf.float32, func_name="legacy")(lambda x: pair(x, 10))(value(1)), *sums()]
    before = graph.as_graph_def()
    with pytest.raises(lockstep.Error, match="collectives in legacy need control edges"):
        order(targets)
    assert graph.as_graph_def() == before


def test_function_with_calls_branches_and_loops(lockstep, graph, verdict):
    weight = tf.Variable(3.0)
    inner = tf.function(pair)

    @tf.function
    def step(batch, flag):
        x = batch["x"] * weight
        looped = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, pair(y, 30)), [0, x])[1]
        return {"call": inner(x, 10), "rest": (tf.cond(flag, lambda: pair(x, 20), lambda: x), looped, pair(x, 40))}

    original = step.get_concrete_function({"x": tf.TensorSpec([4])}, tf.TensorSpec([], tf.bool))
    before = original.function_def.SerializeToString(deterministic=True)
    ordered = lockstep.tensorflow.serialize(original)
    assert original.function_def.SerializeToString(deterministic=True) == before
    assert lockstep.tensorflow.serialize(ordered) is ordered

    args = {"batch": {"x": value(1)}, "flag": v1.placeholder_with_default(True, [])}
    assert verdict(graph, tf.nest.flatten(original(**args))) == "racy"
    result = ordered(**args)
    assert verdict(graph, tf.nest.flatten(result)) == "safe"
    with open_session(graph) as session:
        session.run(weight.initializer)
        values, launches = run(session, result)
    assert tf.nest.map_structure(lambda v: v[0], values) == {"call": 36, "rest": (36, 432, 36)}
    assert list(disorder(launches)) == []


def test_a_function_that_xla_compiles_draws_a_warning(lockstep):
    step = tf.function(lambda x: pair(x, 10), jit_compile=True).get_concrete_function(tf.TensorSpec([4]))
    with pytest.warns(lockstep.LockstepWarning, match="XLA compiles"):
        lockstep.tensorflow.serialize(step)
