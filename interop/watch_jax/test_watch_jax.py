"""Each rule for JAX, on a job that breaks it and on jobs that only seem to."""

import inspect
import pathlib
import sys

import pytest
import right
import wrong
from watching import marked, verify, watch

HERE = pathlib.Path(__file__).resolve().parent
sample = pytest.mark.sample

APART = [right.every_way_to_call, right.slow_checkpoint, right.pairs_of_four]
RIGHT = [f for f in vars(right).values() if inspect.isfunction(f) and f.__module__ == "right" and f not in APART]


def job(*scenarios, processes=2, devices=1):
    names = [scenario.__name__ for scenario in scenarios]
    return [sys.executable, HERE / "processes.py", scenarios[0].__module__, processes, devices, *names]


def assert_safe(tmp_path, command, *flags):
    watched = watch(tmp_path, command, "--record", tmp_path / "records", *flags)
    assert (watched.code, watched.report["verdict"], watched.suspects) == (0, "safe", []), watched.err
    assert verify(tmp_path / "records")["verdict"] == "safe"
    return watched


@sample
def test_each_execution_is_recorded_once(tmp_path):
    watched = assert_safe(tmp_path, job(right.every_way_to_call, devices=2))
    assert watched.report["collectives"] == 2 * 8 * 3


def test_right(tmp_path):
    assert_safe(tmp_path, job(*RIGHT, devices=2))


def test_groups_of_processes(tmp_path):
    assert_safe(tmp_path, job(right.pairs_of_four, processes=4))


def test_a_late_process_is_named_and_spared(tmp_path):
    watched = assert_safe(tmp_path, job(right.slow_checkpoint), "--stall", "2s")
    assert "rank 0 is late" in watched.err
    assert "in slow_checkpoint" in watched.err


def fault(scenario, code, says="", processes=2, marks=()):
    return pytest.param(scenario, code, says, processes, id=scenario.__name__, marks=marks)


@pytest.mark.parametrize(
    ("scenario", "code", "says", "processes"),
    [
        fault(wrong.step_more_on_the_fast_path, "call-never-issued", "were ended"),
        fault(wrong.step_more_of_a_compiled_object, "call-never-issued"),
        fault(wrong.step_more_of_pmap, "call-never-issued"),
        fault(wrong.step_more_that_blocks_later, "call-never-issued"),
        fault(wrong.step_more_that_is_never_waited_for, "call-never-issued"),
        fault(wrong.gather_before_shutdown, "call-never-issued", "process_allgather"),
        fault(wrong.pairs_in_a_ring, "hang-cycle", processes=3),
        fault(wrong.logged_on_one_process, "modules-differ", "look first at rank 2\n", processes=3),
        fault(wrong.other_reduction, "modules-differ", "all-reduce (max)"),
        fault(wrong.other_reduction_after_shutdown, "modules-differ"),
        fault(wrong.other_static_argument, "modules-differ", "what feeds"),
        fault(wrong.other_constant, "modules-differ", "what feeds"),
        fault(wrong.other_number_of_turns, "modules-differ", "4 iterations"),
        fault(wrong.other_predicate, "modules-differ", "predicate"),
        fault(wrong.other_mesh, "modules-differ", "different orders"),
        fault(wrong.packed_in_another_order, "modules-differ", "pack"),
        fault(wrong.other_barrier, "members-differ", "evaluated"),
        fault(wrong.flag_that_differs_on_the_fast_path, "host-values-differ", "for evaluate,", marks=sample),
        fault(wrong.flag_in_a_local_array, "host-values-differ"),
        fault(wrong.flag_in_a_replicated_array, "host-values-differ"),
        fault(wrong.length_of_a_loop_from_the_host, "host-values-differ", "while"),
        fault(wrong.coin_with_a_key_of_its_own, "host-values-differ", "for key,"),
        fault(wrong.branch_on_sharded_data, "stuck-for-good", "derives from"),
        *(fault(f, "calls-swapped") for name, f in vars(wrong).items() if name.startswith("swap_")),
        fault(wrong.two_threads, "threads-unordered"),
    ],
)
def test_wrong(tmp_path, scenario, code, says, processes):
    watched = watch(tmp_path, job(scenario, processes=processes), "--record", tmp_path / "records")
    assert (watched.code, watched.codes[:1]) == (1, [code]), watched.err
    assert says in watched.err + watched.text
    assert any(line in watched.err for line in marked(scenario)), watched.err
    assert verify(tmp_path / "records")["findings"][0]["code"] == code


@pytest.mark.parametrize("scenario", [wrong.raises, wrong.is_killed], ids=lambda f: f.__name__)
def test_a_crash_is_the_cause(tmp_path, scenario):
    watched = watch(tmp_path, job(scenario))
    assert (watched.code, watched.codes, watched.suspects) == (9, ["rank-crashed"], [1]), watched.err
    assert any(line in watched.err for line in marked(scenario)), watched.err
    assert "ended" in watched.err  # or the survivor would wait for minutes in JAX's shutdown


# Each of these leaves one hook without effect, as a later version of JAX might.
FAST_PATH_UNSEEN = "pxla.MeshExecutableFastpathData = type(pxla.MeshExecutableFastpathData(*[None] * 9))"
SLOW_PATH_UNSEEN = "pxla.ExecuteReplicated.__call__ = pxla.ExecuteReplicated.__call__.__wrapped__"
NO_TAPS = "from lockstep_recorder.jax import dispatch; del dispatch.Tap._to_xla_layout"


def changed(change):
    prelude = f"from jax._src.interpreters import pxla; import sys; {change}; sys.path.insert(0, {str(HERE)!r})"
    run = "import processes; sys.exit(processes.main(*sys.argv[1:]))"
    return [sys.executable, "-c", f"{prelude}; {run}", *job(right.every_way_to_call, devices=2)[2:]]


@pytest.mark.parametrize("change", [FAST_PATH_UNSEEN, SLOW_PATH_UNSEEN], ids=["fast", "slow"])
def test_hooks_that_do_not_fit(tmp_path, change):
    watched = watch(tmp_path, changed(change))
    assert (watched.code, watched.report["verdict"]) == (0, "unknown"), watched.err
    assert "the hooks do not fit JAX" in watched.err


def test_the_slow_path_stands_in_for_taps(tmp_path):
    assert assert_safe(tmp_path, changed(NO_TAPS)).report["collectives"] == 2 * 8 * 3


def test_each_segment_holds_its_modules(tmp_path):
    assert_safe(tmp_path, changed("from lockstep_recorder import log; log.SEGMENT = 2048"))
    assert not list((tmp_path / "records").glob("*.0.rec"))
