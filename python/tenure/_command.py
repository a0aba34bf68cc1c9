"""The `tenure` command."""

import signal
import sys

from tenure import _planning


def main() -> int:
    # Python's handler would wait for the command to finish.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _planning.run_command([sys.executable, "-P", "-m", "tenure._command"], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
