"""Imports the script's libraries once, and forks a process for each of its share of the ranks."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import sys
from typing import Any

from lockstep_recorder import sites

from . import link, preload, rank


def main() -> None:
    with open(sys.argv[1], "rb") as file:
        plan = json.load(file)
    number = int(sys.argv[2])
    ranks = range(number, plan["ranks"], plan["parents"])
    sites.own_roots.append(sys.path[0] + os.sep)
    sys.argv = [plan["script"], *plan["args"]]
    sys.path[0] = os.getcwd() if plan["module"] else os.path.dirname(os.path.realpath(plan["script"]))
    if number:  # what the libraries say as they are imported is shown once
        _redirect(plan, f"parent{number}")
    connection = link.Connection(plan["socket"])
    os.environ.update(environment(plan, ranks[0]))
    gc.disable()
    try:
        preload.prepare(plan)
    except Exception as error:
        connection.send({"unfit": f"{type(error).__name__}: {error}"})
        return
    # A collection would write to every object that the ranks share, and so copy it.
    gc.freeze()
    gc.enable()
    _yield_to_others(plan["ranks"])
    children = {_fork(plan, own, connection): own for own in ranks}
    while children:
        pid, status = os.wait()
        if pid in children:
            connection.send({"exit": {"rank": children.pop(pid), "code": os.waitstatus_to_exitcode(status)}})
    os._exit(0)


def _yield_to_others(ranks: int) -> None:
    """A thousand ranks must not starve the process that watches their memory, and are the first to go."""
    os.nice(5 if ranks > 64 else 0)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _redirect(plan: dict[str, Any], name: str) -> None:
    log = os.open(os.path.join(plan["logs"], name), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)


def _fork(plan: dict[str, Any], own: int, connection: link.Connection) -> int:
    pid = os.fork()
    if pid:
        return pid
    code = 1
    try:
        connection.close()
        if own:
            _redirect(plan, str(own))
        os.environ.update(environment(plan, own))
        code = rank.run(plan, own)
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        os._exit(code)  # taking the interpreter apart would copy all that the ranks share


def environment(plan: dict[str, Any], own: int) -> dict[str, str]:
    """Returns what torchrun tells a rank, on machines that are filled one after another."""
    size, per_node = plan["ranks"], plan["ranks_per_node"]
    node, local = divmod(own, per_node)
    values = {
        "RANK": own, "WORLD_SIZE": size, "ROLE_RANK": own, "ROLE_WORLD_SIZE": size, "ROLE_NAME": "default",
        "LOCAL_RANK": local, "LOCAL_WORLD_SIZE": min(per_node, size - node * per_node),
        "GROUP_RANK": node, "GROUP_WORLD_SIZE": -(-size // per_node),
        "TORCHELASTIC_RESTART_COUNT": 0, "TORCHELASTIC_MAX_RESTARTS": 0, "TORCHELASTIC_RUN_ID": "rehearsal",
        "TORCHELASTIC_USE_AGENT_STORE": True,
    }  # fmt: skip
    return {name: str(value) for name, value in values.items()}
