"""Runs `serialize watch` as a user would, and checks that it leaves no process behind."""

import contextlib
import dataclasses
import inspect
import json
import os
import pathlib
import signal
import socket
import subprocess
import sys
import uuid

HERE = pathlib.Path(__file__).resolve().parent
SERIALIZE = os.environ.get("SERIALIZE", "serialize")
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": "1",
}  # fmt: skip


@dataclasses.dataclass
class Watched:
    code: int
    out: str
    err: str
    report: dict

    @property
    def codes(self):
        return [finding["code"] for finding in self.report["findings"]]

    @property
    def suspects(self):
        return [suspect["rank"] for suspect in self.report["suspects"]]

    @property
    def text(self):
        return self.report["text"]


class Watcher:
    def __init__(self, folder, command, *flags, **env):
        self.mark = uuid.uuid4().hex
        self.out, self.err, self.report = (folder / f"{self.mark}.{name}" for name in ("out", "err", "json"))
        words = [SERIALIZE, "watch", "--report", self.report, *flags, "--", *command]
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                [str(word) for word in words], cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err,
                env={**os.environ, **ENVIRONMENT, **env, "WATCHED_BY_TEST": self.mark}, start_new_session=True,
            )  # fmt: skip

    def result(self):
        try:
            self.process.wait(timeout=150)
        finally:
            left = self.end_all()
        assert not left, self.err.read_text()
        assert self.report.exists(), self.err.read_text()
        report = json.loads(self.report.read_text())
        return Watched(self.process.returncode, self.out.read_text(), self.err.read_text(), report)

    def end_all(self):
        """Kills the processes that inherited this watcher's mark, and returns them."""
        left = []
        for process in pathlib.Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self.mark.encode() in (process / "environ").read_bytes():
                    os.kill(int(process.name), signal.SIGKILL)
                    left.append(process.name)
        return left


def watch(folder, command, *flags, **env):
    return Watcher(folder, command, *flags, **env).result()


def forked(*scenarios, ranks=2):
    return [sys.executable, HERE / "forked.py", scenarios[0].__module__, ranks, *(s.__name__ for s in scenarios)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(script, *flags, ranks=2, port=None):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks, *flags]
    return [*launcher, "--master-addr", "127.0.0.1", "--master-port", port or free_port(), script]


def marked(source):
    """Returns each line of a script or a function that ends in "# fault", as FILE:LINE and a space."""
    if isinstance(source, pathlib.Path):
        name, lines, first = source.name, source.read_text().splitlines(), 1
    else:
        name, (lines, first) = pathlib.Path(inspect.getfile(source)).name, inspect.getsourcelines(source)
    return [f"{name}:{number} " for number, line in enumerate(lines, first) if line.rstrip().endswith("# fault")]


def verify(records):
    done = subprocess.run([SERIALIZE, "verify", "--json", records], capture_output=True, text=True, check=False)
    return json.loads(done.stdout)
