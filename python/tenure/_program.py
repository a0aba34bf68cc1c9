"""What this process was started to run. It is known before the program's first line."""

import os
import sys

# The library that the launchers preload.
PRELOAD = os.path.join(os.path.dirname(__file__), "libtenure_preload.abi3.so")


def module() -> str | None:
    """The name after `-m`. It is known until Python has found that module."""
    if sys.argv[:1] != ["-m"]:
        return None
    word = sys.orig_argv[-len(sys.argv)]
    return word.partition("m")[2] if word.startswith("-") else word


def is_tenures_own() -> bool:
    """Whether it is the launcher or the `tenure` command, which read and start jobs but are none."""
    return module() in ("tenure", "tenure._command") or os.path.basename(sys.argv[0]) == "tenure"


def _lacks_its_script() -> bool:
    """If the script was forgotten, its first argument stands in its place."""
    name = sys.argv[0] if sys.argv else ""
    has_run = hasattr(sys.modules.get("__main__"), "__file__")
    return not (has_run or name in ("", "-", "-c", "-m") or os.path.exists(name))


def command() -> str:
    """The command line, in the form from which a profile takes the program's name."""
    words = [os.path.basename(sys.executable), *([] if _lacks_its_script() else sys.orig_argv[1:])]
    # A backslash must not end a word, which would join it to the next.
    text = " ".join(word.rstrip("\\").replace(" ", "\\ ") for word in words)
    return text.encode(errors="replace").decode()
