"""Real training scripts under torchrun. The verdicts are model-labelled, and "# fault" marks a line to be named."""

import importlib.util
import os
import re
import subprocess

import pytest
from watching import ENVIRONMENT, HERE, marked, torchrun, verify, watch

JOBS = sorted(path.stem for path in (HERE / "jobs").glob("*.py"))
SAMPLE = {"ok_mesh_tp_dp", "bad_fsdp_swapped_experts", "bad_rank0_fsdp_checkpoint"}
RANKS = {"ok_mesh_tp_dp": 4, "ok_ring_p2p": 3, "bad_new_group_some_ranks": 3}
CODES = {  # of the first finding, where it is not members-differ
    "bad_all_to_all_splits": {"splits-differ"},
    "bad_async_read_before_wait": {"used-before-wait"},
    "bad_both_send_first": {"hang-cycle"},
    "bad_fsdp_swapped_experts": {"calls-swapped"},
    "bad_metric_dict_order": {"calls-swapped"},
    "bad_new_group_some_ranks": {"groups-made-differently"},
    "bad_two_groups_opposite": {"hang-cycle"},
    "bad_two_threads": {"threads-unordered", "calls-swapped"},
}


def result_in(output):
    return re.search(r"result (\S+)", output)[1]


def skip_unless_it_can_run(script):
    text = script.read_text()
    for package in {"lightning", "transformers"} & set(text.split()):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    if "fully_shard" in text and not hasattr(importlib.import_module("torch.distributed.fsdp"), "fully_shard"):
        pytest.skip("needs FSDP 2")
    if "pipelining" in text and importlib.import_module("torch").__version__ < "2.6":
        pytest.skip("needs stages that infer their shapes")


@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.sample if n in SAMPLE else ()) for n in JOBS])
def test_job(tmp_path, name):
    script, ranks = HERE / "jobs" / f"{name}.py", RANKS.get(name, 2)
    skip_unless_it_can_run(script)
    job = watch(tmp_path, torchrun(script, ranks=ranks), "--record", tmp_path / "records")
    assert verify(tmp_path / "records")["verdict"] == job.report["verdict"], job.err
    if name.startswith("bad_"):
        assert job.code == 1 and job.codes[0] in CODES.get(name, {"members-differ"}), job.err
        assert any(line in job.err for line in marked(script)), job.err
        return
    assert (job.code, job.report["verdict"]) == (0, "safe"), job.err
    if name not in SAMPLE:
        command = [str(word) for word in torchrun(script, ranks=ranks)]
        plain = subprocess.check_output(command, cwd=tmp_path, env={**os.environ, **ENVIRONMENT}, text=True)
        assert result_in(job.out) == result_in(plain)
