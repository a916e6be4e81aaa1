"""The guide's code and commands work as it says."""

import os
import pathlib
import re
import subprocess
import sys

from tf_harness import ROOT

GUIDE = (ROOT / "docs" / "tensorflow.md").read_text()


def test_guide(tmp_path):
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", GUIDE, re.S):
        (tmp_path / name).write_text(code)
    tools = tmp_path / "bin"
    tools.mkdir()
    (tools / "serialize").symlink_to(pathlib.Path(os.environ["SERIALIZE"]).resolve())
    env = dict(os.environ, PATH=os.pathsep.join([str(tools), os.path.dirname(sys.executable), os.environ["PATH"]]))

    commands = "".join(re.findall(r"```console\n(.*?)```", GUIDE, re.S)).split("$ ")[1:]
    assert len(commands) >= 4
    for command, *shown in map(str.splitlines, commands):
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
        output = done.stdout + done.stderr
        assert done.returncode == (1 if shown and shown[0].startswith("racy") else 0), output
        for line in shown:  # "..." stands for what the guide leaves out
            assert re.search(".*".join(map(re.escape, line.split("..."))), output), output
