"""Each rule of the watcher, on a job that breaks it and on jobs that only seem to."""

import importlib
import inspect
import os

import faulty
import healthy
import pytest
from watching import forked, marked, verify, watch

sample = pytest.mark.sample

HEALTHY = [
    f for f in vars(healthy).values()
    if inspect.isfunction(f) and f.__module__ == "healthy" and list(inspect.signature(f).parameters) == ["rank"]
]  # fmt: skip
SLOW = [f for f in HEALTHY if f is healthy.compiled or "answers_late" in f.__name__]


def assert_safe(tmp_path, *scenarios):
    job = watch(tmp_path, forked(*scenarios), "--record", tmp_path / "records")
    assert (job.code, job.report["verdict"], job.suspects) == (0, "safe", []), job.err
    assert verify(tmp_path / "records")["verdict"] == "safe"


@sample
def test_healthy_together(tmp_path):
    assert_safe(tmp_path, *(scenario for scenario in HEALTHY if scenario not in SLOW))


@pytest.mark.parametrize("scenario", HEALTHY, ids=lambda f: f.__name__)
def test_healthy(tmp_path, scenario):
    assert_safe(tmp_path, scenario)


def fault(scenario, code, ranks=2, says="", marks=()):
    return pytest.param(scenario, code, ranks, says, id=scenario.__name__, marks=marks)


@pytest.mark.parametrize(
    ("scenario", "code", "ranks", "says"),
    [
        *(fault(f, "calls-swapped") for name, f in vars(faulty).items() if name.startswith("swap_")),
        fault(faulty.other_root, "members-differ", says="root"),
        fault(faulty.other_size_of_transfer, "members-differ", says="size"),
        fault(faulty.barrier_after_an_error, "members-differ", says="while handling RuntimeError from"),
        fault(faulty.other_tag, "hang-cycle", says="tag 1"),
        fault(faulty.extra_call_at_the_end, "call-never-issued"),
        fault(faulty.extra_call_that_is_never_waited_for, "call-never-issued"),
        fault(faulty.skipped_step, "members-differ", says="in step 2, which they all made", marks=sample),
        fault(faulty.ddp_against_another_group, "hang-cycle"),
        fault(faulty.group_that_one_rank_makes_later, "hang-cycle", says="new_group"),
        fault(faulty.deadlock_beside_an_idle_thread, "hang-cycle", says="were ended"),
        fault(faulty.deadlock_beside_a_thread_that_logs, "hang-cycle", says="were ended"),
        fault(faulty.monitored_barrier_on_one_rank, "members-differ", says="were ended"),
        fault(faulty.ring_of_sends, "hang-cycle", ranks=3),
        fault(faulty.minority_of_one, "members-differ", ranks=3, says="look first at rank 2\n"),
        fault(faulty.threads_in_the_same_order_by_luck, "threads-unordered"),
        fault(faulty.read_before_wait, "used-before-wait", marks=sample),
        fault(faulty.read_before_the_waits_of_a_list, "used-before-wait"),
        fault(faulty.clip_before_wait, "used-before-wait"),
        fault(faulty.step_before_wait, "used-before-wait"),
        fault(faulty.buffer_reused_before_wait, "used-before-wait"),
        fault(faulty.buffer_reused_after_an_exchange, "used-before-wait"),
        fault(faulty.buffer_reused_before_it_is_acknowledged, "used-before-wait"),
    ],
)
def test_fault(tmp_path, scenario, code, ranks, says):
    job = watch(tmp_path, forked(scenario, ranks=ranks), "--record", tmp_path / "records")
    assert (job.code, job.codes[:1]) == (1, [code]), job.err
    assert any(line in job.err for line in marked(scenario)), job.err
    assert says in job.text
    assert verify(tmp_path / "records")["findings"][0]["code"] == code


@sample
def test_swaps_together(tmp_path):
    """One swap in a group is all that is reported, so each scenario runs in a job of its own."""
    swaps = [faulty.swap_through_a_helper, faulty.swap_of_variables]
    job = watch(tmp_path, ["sh", "-c", "; ".join(" ".join(map(str, forked(swap))) for swap in swaps)])
    assert job.codes == ["calls-swapped"] * 2, job.err


@pytest.mark.parametrize("name", ["swap_of_metrics", "swap_of_logged_values"])
def test_swap_in_a_library(tmp_path, name):
    pytest.importorskip("lightning")
    scenario = getattr(importlib.import_module("trainers"), name)
    job = watch(tmp_path, forked(scenario))
    assert (job.code, job.codes) == (1, ["calls-swapped"]), job.err
    assert marked(scenario)[0] in job.err and "on accuracy" in job.err, job.err


def test_a_job_that_can_go_on_is_not_ended(tmp_path):
    job = watch(tmp_path, forked(faulty.wrong_numbers_and_then_a_long_save))
    assert (job.code, job.codes, job.out.count("saved")) == (1, ["members-differ"], 2), job.err


def test_fail_fast(tmp_path):
    job = watch(tmp_path, forked(faulty.wrong_numbers_and_then_a_long_save), "--fail-fast")
    assert (job.code, job.codes, job.out) == (1, ["members-differ"], ""), job.err


@pytest.mark.parametrize("scenario", [pytest.param(faulty.raises, marks=sample), faulty.is_killed])
def test_crash(tmp_path, scenario):
    job = watch(tmp_path, forked(scenario), "--record", tmp_path / "records")
    assert (job.code, job.report["verdict"], job.codes, job.suspects) == (9, "unknown", ["rank-crashed"], [1]), job.err
    assert marked(scenario)[0] in job.text
    assert not any(b"a secret" in path.read_bytes() for path in (tmp_path / "records").glob("*.rec"))
    assert verify(tmp_path / "records")["suspects"] == job.report["suspects"]


def test_ranks_that_fail_alike_have_no_suspect(tmp_path):
    job = watch(tmp_path, forked(faulty.all_exit))
    assert (job.code, job.report["verdict"], job.suspects) == (9, "safe", []), job.err


@pytest.mark.parametrize("scenario", [faulty.sleeps, pytest.param(faulty.holds_the_gil, marks=sample)])
def test_late_rank(tmp_path, scenario):
    job = watch(tmp_path, forked(scenario), "--stall", "2s")
    assert (job.code, job.report["verdict"]) == (0, "safe"), job.err
    assert f"rank 1 on {os.uname().nodename}" in job.err and marked(scenario)[0] in job.err, job.err


def test_timeout_names_the_late_rank(tmp_path):
    job = watch(tmp_path, forked(faulty.sleeps), TIMEOUT="2")
    assert (job.code, job.codes, job.suspects) == (9, ["call-failed"], [1]), job.err
    assert marked(faulty.sleeps)[0] in job.text
