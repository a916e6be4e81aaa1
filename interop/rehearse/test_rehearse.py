"""`serialize rehearse`, as a user runs it. Each rehearsal imports PyTorch, so CI runs only the sample."""

import contextlib
import dataclasses
import importlib.util
import json
import os
import pathlib
import re
import signal
import socket
import subprocess
import sys
import time
import uuid

import pytest

HERE = pathlib.Path(__file__).resolve().parent
SERIALIZE = os.environ.get("SERIALIZE", "serialize")
FAULTS = HERE / "jobs/faults.py"
sample = pytest.mark.sample


@dataclasses.dataclass
class Rehearsed:
    code: int
    out: str
    err: str
    report: dict

    @property
    def codes(self):
        return [finding["code"] for finding in self.report["findings"]]


def processes_with(mark):
    found = []
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found += [int(process.name)] * (mark.encode() in (process / "environ").read_bytes())
    return found


def start(folder, *words, ranks=2, seeds=False):
    """With one hash seed there is one parent, which imports PyTorch once."""
    mark = uuid.uuid4().hex
    command = [SERIALIZE, "rehearse", "--python", sys.executable, "--memory", "4G", "--report", "report.json"]
    process = subprocess.Popen(
        [str(word) for word in (*command, "--ranks", ranks, *words)], cwd=folder, text=True,
        env={**os.environ, "PYTHONHASHSEED": "random" if seeds else "0", "REHEARSED_BY_TEST": mark},
        stdout=subprocess.PIPE, stderr=subprocess.PIPE,
    )  # fmt: skip
    return process, mark


def finish(folder, process, mark):
    try:
        out, err = process.communicate(timeout=400)
    finally:
        process.kill()
    if "pass --no-guard" in err:
        outcome = pytest.fail if os.environ.get("LOCKSTEP_REQUIRE_TOOLS") == "1" else pytest.skip
        outcome("this system allows no guard for a rehearsal: " + err)
    assert not processes_with(mark), err
    assert (folder / "report.json").exists(), err
    return Rehearsed(process.returncode, out, err, json.loads((folder / "report.json").read_text()))


def rehearse(folder, *words, **options):
    return finish(folder, *start(folder, *words, **options))


def line_in(script, function, mark="# fault"):
    lines = script.read_text().splitlines()
    first = next(n for n, line in enumerate(lines) if line.startswith(f"def {function}("))
    return next(f"{script.name}:{n + 1}" for n in range(first, len(lines)) if lines[n].endswith(mark))


def passes(folder, name, *flags, **options):
    script = HERE / "jobs" / name
    job = rehearse(folder, *flags, script, **options)
    assert (job.code, job.report["verdict"]) == (0, "safe"), job.err
    assert re.findall(r"^ok (\w+)", job.out, re.M) == re.findall(r"^def (check_\w+)", script.read_text(), re.M)
    assert os.listdir(folder) == ["report.json"]
    return job


def test_collectives(tmp_path):
    passes(tmp_path, "collectives.py", "--ranks-per-node", 2, ranks=4, seeds=True)


@sample
def test_a_script_for_gpus(tmp_path):
    (reads,) = passes(tmp_path, "gpu_script.py", ranks=4).report["notes"]
    line = line_in(HERE / "jobs/gpu_script.py", "check_memory_in_use", "# made up")
    assert re.findall(r"\w+.py:\d+", reads) == [line]


@sample
def test_large_models(tmp_path):
    (reads,) = [note for note in passes(tmp_path, "large.py").report["notes"] if "made-up" in note]
    script = HERE / "jobs/large.py"
    assert re.findall(r"(large.py:\d+)  \((.*)\)", reads) == [
        (line_in(script, "check_ddp", "# made up"), "ranks 0-1"),
        (line_in(script, "check_batches_from_a_worker", "# made up"), "ranks 0-1"),
        (line_in(script, "check_made_up_values_travel", "# made up"), "rank 1"),
    ]


@pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="needs transformers, accelerate and Lightning")
def test_trainers(tmp_path):
    passes(tmp_path, "trainers.py", "--ranks-per-node", 2, ranks=4)


@pytest.mark.parametrize(
    ("name", "ranks", "verdict"),
    [
        ("shards_do_not_divide", 16, "mismatch"),
        pytest.param("groups_in_opposite_orders", 2, "deadlock", marks=sample),
        ("local_rank_for_global", 16, "mismatch"),
        ("both_send_first", 2, "deadlock"),
        ("order_of_a_set", 2, "mismatch"),
        ("extra_call_on_nccl", 2, "mismatch"),
        ("extra_call_on_gloo", 2, "mismatch"),
        ("used_before_wait", 2, "racy"),
        ("some_hang_while_others_run_on", 4, "deadlock"),
    ],
)
def test_fault(tmp_path, name, ranks, verdict):
    job = rehearse(tmp_path, "--record", "records", "--for", "15s", FAULTS, name, ranks=ranks, seeds="set" in name)
    assert (job.code, job.report["verdict"]) == (1, verdict), job.err
    assert line_in(FAULTS, name) in job.err and "stuck-for-good" not in job.codes
    assert name != "shards_do_not_divide" or "ranks 0-7 (rank 0 on" in job.err
    later = subprocess.run([SERIALIZE, "verify", "--json", tmp_path / "records"], capture_output=True, check=False)
    assert json.loads(later.stdout)["verdict"] == verdict


def test_a_rank_that_never_joins(tmp_path):
    job = rehearse(tmp_path, FAULTS, "one_never_joins")
    assert job.code == 1 and "ranks-never-joined" in job.codes and "rank 1 ends without" in job.err


def test_ranks_that_join_by_their_local_rank(tmp_path):
    job = rehearse(tmp_path, "--ranks-per-node", 2, FAULTS, "joins_by_its_local_rank", ranks=4)
    assert (job.code, job.codes) == (1, ["rank-taken-twice"]), job.err
    assert "ranks 0, 2 each join the job as rank 0" in job.err and "the global rank" in job.err
    assert line_in(FAULTS, "joins_by_its_local_rank") in job.err


@sample
def test_a_failure_is_reported_once(tmp_path):
    job = rehearse(tmp_path, FAULTS, "fails_on_some", ranks=6)
    assert (job.code, job.report["verdict"], job.codes) == (1, "unknown", ["script-failed"]), job.err
    assert "failed on ranks 1, 3, 5" in job.err and line_in(FAULTS, "fails_on_some") in job.err
    assert job.err.count("Traceback") == 1 and "| this is rank 1" in job.err and job.out == "this is rank 0\n"


@pytest.mark.parametrize(
    ("name", "flags", "exit_code", "code", "says"),
    [
        ("exits_with_a_code", [], 7, "script-failed", "on ranks 0-1"),
        ("is_killed", [], 137, "script-failed", "on rank 1: it was ended by a signal (killed)"),
        ("global_rank_for_local", ["--ranks-per-node", 1], 1, "script-failed", "invalid device ordinal"),
        ("needs_a_kernel", [], 3, "cannot-rehearse", "LOCKSTEP_REHEARSAL"),
        ("catches_what_cannot_run", [], 3, "cannot-rehearse", "torch.export"),
        ("takes_all_memory", ["--memory", "1G"], 3, "memory-cap-passed", "its cap is 1.0 GiB"),
        ("waits_for_a_file", ["--for", "2s"], 3, "rehearsal-cut-short", "rank 1 was at"),
    ],
)
def test_unknown(tmp_path, name, flags, exit_code, code, says):
    job = rehearse(tmp_path, *flags, FAULTS, name)
    assert (job.code, job.report["verdict"], job.codes) == (exit_code, "unknown", [code]), job.err
    assert says in job.err and (name in ("is_killed", "takes_all_memory") or line_in(FAULTS, name) in job.err)


def test_errors_that_the_script_catches(tmp_path, monkeypatch):
    script = HERE / "jobs/fallbacks.py"
    names = re.findall(r"^def (\w+)", script.read_text(), re.M)
    if sys.version_info < (3, 12):  # which shows only the script's own handlers
        names.remove("leaves_it_to_a_library")
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/flash_attn.py").write_text("import flash_attn_2_cuda")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    job = rehearse(tmp_path, script, *names)
    assert (job.code, job.report["verdict"], set(job.codes)) == (3, "unknown", {"cannot-rehearse"}), job.err
    places = [re.search(r"(\w+.py:\d+), on rank 1:", finding["message"])[1] for finding in job.report["findings"]]
    assert sorted(places) == sorted(line_in(script, name) for name in names) and "mismatch" not in job.err


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers")
def test_a_download_that_the_script_does_without(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(
        "import torch.distributed as dist, transformers\n"
        "try: transformers.AutoConfig.from_pretrained('gpt2')\n"
        "except OSError: dist.init_process_group('nccl'), dist.barrier()\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        job = rehearse(tmp_path, "train.py")
    assert (job.code, job.report["verdict"]) == (0, "safe"), job.err
    assert re.search(r"did without the network.*\n.*train.py:2 ", job.err)


def test_a_script_is_judged_past_a_refused_connection(tmp_path):
    script = HERE / "jobs/offline.py"
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = rehearse(tmp_path, script, server.getsockname()[1])
    assert (job.code, job.report["verdict"]) == (1, "mismatch"), job.err
    (note,) = (note for note in job.report["notes"] if "did without the network" in note)
    assert re.findall(r"(\w+.py:\d+)  \(rank 1\)", note) == [
        line_in(script, name) for name in ("fetches", "fetches_in_a_worker")
    ]


def test_what_a_cluster_may_lack_too(tmp_path, tmp_path_factory, monkeypatch):
    packages = tmp_path_factory.mktemp("python") / "site-packages"
    packages.mkdir()
    (packages / "flash_attn.py").write_text("raise ImportError('libcuda.so.1: cannot open shared object file')")
    (packages / "prober.py").write_text(
        "found = []\nfor name in 'flash_attn', 'deep_ep':\n"
        "    try: found.append(__import__(name))\n    except ImportError: pass\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(packages))
    script = HERE / "jobs/optional.py"
    absent, reads = passes(tmp_path, script.name).report["notes"]
    assert "if the cluster lacks them too" in absent and re.findall(r"(\w+.py:\d+)  \((.*)\)", absent) == [
        (line_in(script, "check_a_library_that_is_not_installed", "# absent"), "deep_ep"),
        (line_in(script, "check_looking_for_one", "# absent"), "deep_gemm"),
    ]
    assert re.findall(r"\w+.py:\d+", reads) == [line_in(script, "check_nvidia_smi", "# made up")]


def test_a_long_job_is_cut_short_and_can_be_drawn(tmp_path):
    job = rehearse(tmp_path, "--for", "3s", "--record", "records", FAULTS, "never_ends")
    assert (job.code, job.report["verdict"], job.report["extent"]) == (0, "safe", "the first 3s of this script")
    assert "safe as far as it got" in job.err and re.search(r"made [\d to]+ calls in \d+ optimizer steps", job.err)
    for command, shows in ("waves", "all_reduce"), ("simulate", "No order can beat"):
        assert shows in subprocess.check_output([SERIALIZE, command, tmp_path / "records"], text=True)


@pytest.mark.parametrize(
    ("flags", "changed", "connects"),
    [
        pytest.param([], [], False, marks=sample),
        (["--allow-write", "logs", "--allow-network"], ["logs/out.txt"], True),
        (["--no-guard"], ["logs/out.txt", "model.pt"], True),
    ],
)
def test_guard(tmp_path, flags, changed, connects):
    (tmp_path / "logs").mkdir()
    files = [tmp_path / "logs/out.txt", tmp_path / "model.pt"]
    for file in files:
        file.write_text("real")
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = rehearse(tmp_path, *flags, FAULTS, "does_harm", server.getsockname()[1])
    assert (job.code, job.out) == (0, f"connected {connects}\n"), job.err
    assert connects or line_in(FAULTS, "does_harm") in job.err
    assert [file for file in files if file.read_bytes() != b"real"] == [tmp_path / name for name in changed]


@pytest.mark.parametrize("flags", [[], ["--no-guard"]])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_it(tmp_path, flags, how):
    process, mark = start(tmp_path, *flags, FAULTS, "never_ends")
    while process.poll() is None and len(processes_with(mark)) < 5:  # itself, the stage, a parent and the ranks
        time.sleep(0.1)
    process.send_signal(how)
    if how == signal.SIGINT:
        job = finish(tmp_path, process, mark)
        assert (job.code, job.codes) == (3, ["rehearsal-cut-short"]) and "was stopped" in job.err
    process.communicate(timeout=60)  # the pipes close when the last has gone
    time.sleep(0.2)
    assert not processes_with(mark)


def test_a_module_that_spawns_its_ranks(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(
        "import sys, torch, torch.distributed as dist\n"
        "def run(rank, size):\n"
        "    dist.init_process_group('gloo', 'tcp://127.0.0.1:1', rank=rank, world_size=size)\n"
        "    dist.barrier()\n"
        "    print(rank, sys.argv[1:])\n"
        "torch.multiprocessing.spawn(run, (2,), 2)\n"
    )
    job = rehearse(tmp_path, "-m", "app.main", "--ranks", "--help")
    assert (job.code, job.out) == (0, "0 ['--ranks', '--help']\n"), job.err


def test_from_python(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HERE.parents[1] / "python")
    monkeypatch.setenv("PATH", os.path.dirname(SERIALIZE), prepend=os.pathsep)
    import lockstep

    with pytest.raises(lockstep.Error, match="no such file"):
        lockstep.torch.rehearse(tmp_path / "missing.py", ranks=2)
    options = {"seconds": 60, "memory": "4G", "env": {"PYTHONHASHSEED": "0"}}
    assert lockstep.torch.rehearse(FAULTS, ["shards_do_not_divide"], ranks=4, **options).check().ranks == 4
    with pytest.raises(lockstep.UnsafeError, match=line_in(FAULTS, "shards_do_not_divide")):
        lockstep.torch.rehearse(FAULTS, ["shards_do_not_divide"], ranks=3, **options).check()
