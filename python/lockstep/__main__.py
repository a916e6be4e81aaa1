"""The `serialize` command that the wheel puts on the path."""

import os
import signal
import subprocess
import sys

from lockstep import _binary


def main() -> None:
    command = [_binary.path(), *sys.argv[1:]]
    if sys.platform == "win32":  # where exec does not keep the process
        sys.exit(subprocess.call(command))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
