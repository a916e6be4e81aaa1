"""Runs many checks in one rehearsal, since each must import PyTorch."""

import sys
import traceback


def run(namespace: dict) -> None:
    """Runs a script's functions named check_*, or those that its arguments name, and prints how each went."""
    for name, check in list(namespace.items()):
        if name.startswith("check_") and (name in sys.argv or not any(a.startswith("check_") for a in sys.argv)):
            try:
                check()
                print("ok", name)
            except Exception:
                traceback.print_exc()
                namespace["failed"] = True
    sys.exit(int("failed" in namespace))
