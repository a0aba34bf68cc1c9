"""The `tenure` command."""

import signal
import sys

from tenure import _planning, _program


def main() -> int:
    # Python's handler would wait for the command to finish.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Python ignores this one, and the program of `tenure run` would inherit that.
    if sys.argv[1:2] == ["run"]:
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    itself = [sys.executable, "-P", "-m", "tenure._command"]
    return _planning.run_command(itself, _program.PRELOAD, sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
