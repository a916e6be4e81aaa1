"""`serialize run` under real torchrun, on the stand-in NCCL."""

import json
import os
import pathlib
import socket
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
SKEWED = str(ROOT / "testdata/tf/pair_skewed.rank{rank}.pbtxt")
CROSSED = str(ROOT / "testdata/tf/pair_crossed.rank{rank}.pbtxt")


@pytest.fixture(scope="module")
def torchrun(tmp_path_factory):
    build = ["go", "run", "./internal/testing/standin/build", str(tmp_path_factory.mktemp("standin"))]
    settings = subprocess.run(build, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    env = os.environ | dict(line.split("=", 1) for line in settings.splitlines())

    def launch(*command, restarts=0):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", f"--max-restarts={restarts}"]
        # The agent ends the other ranks when it sees one fail, so let it look seldom.
        flags += ["--monitor-interval=1", "--no-python"]
        argv = [sys.executable, "-m", "torch.distributed.run", *flags, *map(str, command)]
        return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=180, check=False)

    return launch


def test_graphs_that_differ_run_clean(torchrun):
    job = torchrun(os.environ["SERIALIZE"], "run", SKEWED, "--steps=3", "--json")
    assert job.returncode == 0, job.stderr
    result = json.loads(job.stdout)
    assert (result["outcome"], result["backend"], result["instances"]) == ("ok", "nccl", 6)


def test_a_deadlock_is_refused_on_every_rank(torchrun):
    job = torchrun(os.environ["SERIALIZE"], "run", CROSSED)
    assert job.returncode != 0
    assert job.stderr.count("deadlock: 2 ranks wait on each other") == 2, job.stderr


def test_a_restart_reads_no_key_of_the_attempt_before(torchrun, tmp_path):
    # The first attempt publishes its NCCL ID and runs until rank 0 is killed.
    script = tmp_path / "rank.sh"
    script.write_text("""
        [ "$TORCHELASTIC_RESTART_COUNT" = 0 ] || exec "$SERIALIZE" run "$1" --json
        [ "$RANK" = 0 ] || exec "$SERIALIZE" run "$1" --steps=1000000000
        "$SERIALIZE" run "$1" --steps=1000000000 2>"$2" &
        until grep -qs 'using the nccl backend' "$2"; do kill -0 $! || exit 1; sleep 0.1; done
        kill -9 $!
        exit 1
    """)
    log = tmp_path / "first.log"
    job = torchrun("sh", script, SKEWED, log, restarts=1)
    assert job.returncode == 0, job.stderr
    assert "using the nccl backend" in log.read_text()
    assert json.loads(job.stdout)["outcome"] == "ok"


def test_ranks_rewrite_through_the_agents_store(torchrun, tmp_path):
    rewrite = 'exec "$SERIALIZE" rewrite "$1" -o "$2" --store "tcp://$MASTER_ADDR:$MASTER_PORT"'
    job = torchrun("sh", "-c", rewrite, "sh", SKEWED, tmp_path / "rank{rank}.pbtxt")
    assert job.returncode == 0, job.stderr
    verify = subprocess.run([os.environ["SERIALIZE"], "verify", tmp_path], capture_output=True, text=True, check=False)
    assert verify.stdout.startswith("safe: "), verify.stdout
