"""The `serialize` command that the wheel puts on the path."""

import os
import signal
import subprocess
import sys

from lockstep import _binary
from lockstep._results import Error


def main() -> None:
    try:
        command = [_binary.path(search=False), *sys.argv[1:]]  # a search could find this script, and never end
        if sys.platform == "win32":  # where exec does not keep the process
            sys.exit(subprocess.call(command))
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
        os.execv(command[0], command)
    except (Error, OSError) as error:
        print(f"serialize: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
