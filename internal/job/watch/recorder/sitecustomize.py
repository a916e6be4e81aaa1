"""Python imports this as it starts, since `serialize watch` puts its directory first on PYTHONPATH.

Every Python process of the job runs it, whatever its version, so it only waits for a framework to be imported.
"""

import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    if sys.version_info >= (3, 8) and "lockstep_recorder" not in sys.modules:
        import lockstep_recorder

        lockstep_recorder.install()
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]

    # This module hides the user's own, which now takes its place.
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_start()
