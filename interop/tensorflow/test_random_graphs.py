"""Random graphs keep their values when rewritten, and TensorFlow then launches their collectives in one order."""

import itertools
import os
import random

import numpy as np
import pytest
import tf_programs
from tf_harness import build, disorder, imported, load, open_session, run, save, serialize, verdict

SEEDS = range(int(os.environ.get("LOCKSTEP_SEEDS", "8")))
FORMS = {"v1": ["call", "cond", "cond", "loop", "loop"], "v2": ["call", "cond", "case", "loop"]}
# Grappler may take an IdentityN out, and with it the control edges beside it.
FORMS |= {form + " pairs": [*kinds, "pair", "pair"] for form, kinds in FORMS.items()}


def make(form, seed):
    block = tf_programs.generate(random.Random(f"{form} {seed}"), FORMS[form])
    return block, build(lambda: tf_programs.add_to_graph(block), control_flow_v2=form.startswith("v2"))


def runs(graph_def):
    with open_session(imported(graph_def)) as session:
        for predicates in itertools.product([False, True], repeat=tf_programs.PREDICATES):
            for _ in range(3):
                yield predicates, *run(session, "out:0", {f"p{i}:0": p for i, p in enumerate(predicates)})


# Grappler drops a control edge that doubles a data edge; and a loop lies in a branch that is not taken.
HARD = [("v1", 24), ("v1", 38), ("v1", 42), ("v1", 57), ("v2", 33), ("v1", 47)]
# An added edge makes a path that implies an edge which was there already.
HARD += [("v1 pairs", 147), ("v1 pairs", 288)]


@pytest.mark.parametrize(("form", "seed"), sorted({*itertools.product(FORMS, SEEDS), *HARD}))
def test_rewrite_keeps_values_and_fixes_one_order(form, seed, tmp_path):
    block, graph_def = make(form, seed)
    suffix, flags = [".pb", ".pbtxt"][seed % 2], ["--target", "out"] * (seed // 2 % 2)
    before, after, again = (tmp_path / (name + suffix) for name in ("before", "after", "again"))
    serialize("rewrite", save(before, graph_def), "-o", after, *flags)
    serialize("rewrite", after, "-o", again, *flags)
    assert again.read_bytes() == after.read_bytes()
    assert verdict(after, *flags) == "safe"

    orders = {}
    for predicates, values, launches in runs(load(after)):
        np.testing.assert_array_equal(values, tf_programs.expected(block, predicates))
        assert list(disorder(launches)) == []
        order = [launch.name for launch in launches[0]]
        assert orders.setdefault(predicates, order) == order


@pytest.mark.parametrize("form", ["v1", "v2"])
def test_the_graphs_are_out_of_order_as_generated(form, tmp_path):
    """Without this, the test above could pass by seeing nothing."""
    for seed in SEEDS:
        _, graph_def = make(form, seed)
        # A function that is called twice uses its keys twice, and may fail outright.
        if b"PartitionedCall" in graph_def.SerializeToString():
            continue
        if any(list(disorder(launches)) for _, _, launches in runs(graph_def)):
            assert verdict(save(tmp_path / "graph.pb", graph_def)) == "racy"
            return
    pytest.fail("no graph ran out of order")
