"""Which tool finds the fault in each of the faulty jobs in interop/watch/jobs.

Each job runs three times on gloo: under TORCH_DISTRIBUTED_DEBUG=DETAIL, with the Flight Recorder on,
and under `serialize watch`. PyTorch's analyser and `serialize verify` then read the same dumps.
Run as `detectors.py --rank JOB FOLDER`, this file is one rank of the first two.
"""

import json
import os
import pickle
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
from datetime import timedelta
from pathlib import Path

JOBS = Path(__file__).resolve().parents[1] / "interop/watch/jobs"
HUNG_AFTER = 20  # seconds with no new call. DETAIL gets as long for its own timeout, in place of 30 minutes.
FAULTS = ("mismatch", "deadlock", "racy")


def run_rank(job: str, folder: str) -> None:
    """Runs the job, and dumps its recorder when it ends, raises or hangs. gloo writes no dump by itself."""
    import torch
    import torch.distributed as dist

    if os.environ.get("TORCH_DISTRIBUTED_DEBUG"):
        dist.distributed_c10d.default_pg_timeout = timedelta(seconds=HUNG_AFTER)
    snapshot = torch._C._distributed_c10d._dump_fr_trace

    path, destroy = Path(folder, f"rank_{os.environ['RANK']}"), dist.destroy_process_group

    def dump() -> None:
        if path.exists():
            return
        time.sleep(0.5)  # gloo retires an entry just after its caller wakes
        # PyTorch's analyser crashes unless the groups' members are listed, as NCCL lists them.
        members = dist.distributed_c10d._world.pg_group_ranks
        config = {
            g.group_name: {"name": g.group_name, "desc": g.group_desc, "ranks": str(list(ranks))}
            for g, ranks in members.items()
        }
        path.write_bytes(pickle.dumps({**pickle.loads(snapshot()), "pg_config": config}, protocol=2))

    def dump_and_destroy(*args: object) -> None:
        dump()
        destroy(*args)

    dist.destroy_process_group = dump_and_destroy

    def dump_if_hung() -> None:
        last, since = b"", time.monotonic()
        while time.monotonic() - since < 1.5 * HUNG_AFTER:
            time.sleep(1)
            if (now := snapshot()) != last:
                last, since = now, time.monotonic()
        dump()
        time.sleep(3)  # so that the peers dump before they see this rank go
        os._exit(1)

    threading.Thread(target=dump_if_hung, daemon=True).start()
    sys.argv = [job]
    try:
        runpy.run_path(job, run_name="__main__")
    finally:
        dump()


def call(command: list[str], folder: str, **env: str) -> str:
    """Returns all that a command prints, and leaves none of its processes behind."""
    with tempfile.TemporaryFile("w+") as out:
        variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **env}
        process = subprocess.Popen(command, stdout=out, stderr=out, cwd=folder, env=variables, start_new_session=True)
        try:
            process.wait(300)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(60)
        out.seek(0)
        return out.read()


def torchrun(job: Path) -> list[str]:
    ranks = "3" if "new_group_some_ranks" in job.name else "2"
    rendezvous = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks, *rendezvous]


def detail(job: Path, folder: str) -> str:
    out = call([*torchrun(job), __file__, "--rank", str(job), folder], folder, TORCH_DISTRIBUTED_DEBUG="DETAIL")
    if "Detected mismatch between collectives" in out:
        return "found"
    if "monitoredBarrier" in out:
        return "at the timeout"
    return "crashed" if "SIGSEGV" in out else "-"


def dumps(job: Path, folder: str) -> list[str]:
    call([*torchrun(job), __file__, "--rank", str(job), folder], folder, TORCH_FR_BUFFER_SIZE="2000")
    if len(list(Path(folder).glob("rank_*"))) < int(torchrun(job)[4]):
        return ["no dumps"] * 2
    out = call([sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace", "--prefix", "rank_", "."], folder)
    analyser = "found" if re.search("Culprit|Not all ranks joining|Collective sequence number", out) else "-"
    if analyser == "-" and "Traceback" in out:
        analyser = "crashed"
    files = [str(path) for path in Path(folder).glob("rank_*")]
    verdict = call([os.environ["SERIALIZE"], "verify", *files], folder).split(":")[0]
    return [analyser, "found" if verdict in FAULTS else verdict]


def watch(job: Path, folder: str) -> str:
    call([os.environ["SERIALIZE"], "watch", "--report", "report.json", "--", *torchrun(job), str(job)], folder)
    verdict = json.loads(Path(folder, "report.json").read_text())["verdict"]
    return "found" if verdict in FAULTS else verdict


def main() -> None:
    row = "{:32}" + "{:16}" * 4
    print(row.format("job", "DETAIL", "fr_trace", "verify", "watch"), flush=True)
    for job in sorted(JOBS.glob("bad_*.py")):
        # Lightning's job needs more than PyTorch.
        if "lightning" in job.name or not all(part in job.name for part in sys.argv[1:]):
            continue
        with tempfile.TemporaryDirectory() as a, tempfile.TemporaryDirectory() as b, tempfile.TemporaryDirectory() as c:
            print(row.format(job.stem, detail(job, a), *dumps(job, b), watch(job, c)), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rank"]:
        run_rank(*sys.argv[2:])
    else:
        main()
