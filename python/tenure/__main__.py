"""Run a Python program, unchanged, with its tensors and all other large blocks on tenure's pool.

usage: python -m tenure [OPTION ...] (SCRIPT | COMMAND | -m MODULE | -c CODE) [ARGUMENT ...]

  --ram SIZE      hold the whole job within SIZE, such as 4GiB, and keep its idle memory on disk
  --ram auto      the same, within what its cgroup or machine has left; or a share, such as 50%
  --spill-dir DIR the folder for that, on a local disk
  --profile FILE  record which lines hold the memory, for `tenure report FILE`
  --limit SIZE    the most memory that each process's pool may hold, such as 4GiB
  --limit auto    raise an exception before the job outgrows its cgroup, ulimit or machine
  --limit 90%     the same, at that share of the tightest of them
  --compare       run the job with tenure and without, and print both times and peaks
  --cuda          also put PyTorch's CUDA tensors on tenure's pool for each device
  --report        print each process's figures to standard error when it ends
  --trace FILE    record a trace for `tenure replay`; a child adds its process id to the name
"""

import os
import re
import signal
import sys

from tenure import _native, _program

VALUES = ("--limit", "--profile", "--ram", "--spill-dir", "--trace")
FLAGS = ("--compare", "--cuda", "--report")


def refuse(reason: str) -> None:
    print(f"tenure: {reason}; see python -m tenure --help", file=sys.stderr)
    sys.exit(2)


def take_options(arguments: list[str]) -> dict[str, str | bool]:
    """Remove our options from the front, and return them by name."""
    settings: dict[str, str | bool] = {}
    while arguments and (arguments[0].startswith("--") or arguments[0] == "-h"):
        option, has_value, value = arguments.pop(0).partition("=")
        if option == "--":
            break
        if option in ("-h", "--help"):
            print(__doc__)
            sys.exit(0)
        if option in FLAGS and not has_value:
            settings[option[2:]] = True
        elif option in VALUES and (value or not (has_value or (arguments or ["--"])[0].startswith("--"))):
            settings[option[2:].replace("-", "_")] = value or arguments.pop(0)
        else:
            # The value is left out, since it may be a secret that was meant for the program.
            faults = dict.fromkeys(VALUES, "needs a value") | dict.fromkeys(FLAGS, "takes no value")
            refuse(f"{option} {faults[option]}" if option in faults else f"there is no option {option}")
    return settings


def interpreter_flags() -> list[str]:
    """What stood between `python` and `-m tenure`."""
    flags = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if flags[-1:] == ["tenure"]:
        flags[-2:] = ["".join(flags[-2:])]
    if not (flags and (last := re.fullmatch(r"(-\w*)mtenure", flags.pop()))):
        return []
    return flags if last[1] == "-" else [*flags, last[1]]


def main() -> None:
    """Start Python again, so that it runs the program itself, exactly as it would without us."""
    arguments = sys.argv[1:]
    settings = take_options(arguments)
    if not arguments:
        refuse("give a script, or -m and a module")
    if not hasattr(sys, "_tenure_pth"):
        refuse("the package must be installed in this Python's site-packages; or call tenure.install()")
    # Python ignores this one, and another kind of program would inherit that.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # `--compare` waits for the job, whatever it does about an interrupt.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    status, complaint = _native.launch(command_for(arguments), _program.PRELOAD, **settings)
    if complaint:
        print(f"tenure: {complaint}", file=sys.stderr)
    sys.exit(status)


def command_for(arguments: list[str]) -> list[str]:
    """A name that is no file here may be a command, such as `pytest`. This Python's own come first."""
    name, python = arguments[0], [sys.executable, *interpreter_flags()]
    if name.startswith("-") or "/" in name or os.path.exists(name):
        return [*python, *arguments]
    folders = [os.path.dirname(sys.executable), *os.get_exec_path()]
    for path in (os.path.join(folder, name) for folder in folders):
        if os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK):
            with open(path, "rb") as file:
                first_line = file.readline(256)
            # Its first line may name another Python, which lacks tenure.
            is_python = first_line.startswith(b"#!") and b"python" in first_line
            return [*(python if is_python else []), path, *arguments[1:]]
    return [*python, *arguments]


if __name__ == "__main__":
    main()
