"""Each way in which a rank may end with a code of its own. No framework is needed to see those."""

import sys

import pytest
from watching import watch

RANK = """
import multiprocessing, os, sys, types
import lockstep_recorder
lockstep_recorder.FRAMEWORKS["made_up"] = "made_up"
sys.modules["lockstep_recorder.made_up"] = types.SimpleNamespace(attach=lambda module: None)
lockstep_recorder._attach(types.ModuleType("made_up"))
from lockstep_recorder import recorder

def main(rank):
    ours = recorder.Holder(recorder.Framework()).start()
    ours.join("job", rank, 2)
    world = ours.group("0", None)
    for _ in range(2 - rank):
        ours.issue(None, world, "barrier", lambda what: {{"name": what, "kind": what}})
    if rank == 1:
        {}

if __name__ == "__main__":
    rank, method = int(sys.argv[1]), sys.argv[2]
    if method == "plain":
        sys.exit(main(rank))
    multiprocessing.get_context(method).Process(target=main, args=(rank,)).start()
"""
LINE = "rank.py:16 "
# Before Python 3.12, an exit that nothing catches has no traceback.
NEW_LINE = LINE if sys.version_info >= (3, 12) else ""


@pytest.mark.parametrize(
    ("ending", "method", "says", "line"),
    [
        ("raise SystemExit(3)", "plain", "exited with code 3", NEW_LINE),
        ("exit('no data')", "plain", "exited with code 1", NEW_LINE),
        ("sys.exit(4)", "plain", "exited with code 4", LINE),
        ("return 5", "plain", "exited with code 5", ""),
        ("os._exit(6)", "plain", "exited with code 6", LINE),
        ("raise SystemExit(3)", "fork", "exited with code 3", LINE),
        ("raise SystemExit(3)", "spawn", "exited with code 3", LINE),
        ("raise KeyError", "fork", "crashed with KeyError", LINE),
        ("raise KeyError", "spawn", "crashed with KeyError", LINE),
        ("try: raise SystemExit(3)\n        finally: ours.leave()", "plain", "exited with code 3", LINE),
        ("try: {}[0]\n        except KeyError: sys.exit(2)", "plain", "crashed with KeyError", LINE),
        ("try: sys.exit(2)\n        except SystemExit as e: assert e.code == 2", "plain", "never issues", ""),
        ("raise SystemExit", "plain", "never issues", ""),
    ],
)
def test_ending(tmp_path, ending, method, says, line):
    (tmp_path / "rank.py").write_text(RANK.format(ending))
    job = watch(tmp_path, ["sh", "-c", '"$0" rank.py 0 $1; "$0" rank.py 1 $1', sys.executable, method])
    assert job.suspects == [1] and says in job.text and line in job.text, job.err
