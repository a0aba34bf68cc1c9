"""Warnings that cannot disturb the program. `warnings` could: a program may turn those into errors."""

import os
import sys

from tenure import _native


def warn(text: str) -> None:
    try:
        # Descriptor 2 is not inheritable if the program closed it and a file of its own took the number.
        if sys.stderr is not sys.__stderr__ or (os.get_inheritable(2) and _native.has_standard_error()):
            sys.stderr.write(f"tenure: warning: {text}\n")
    except (AttributeError, OSError, ValueError):
        pass  # The program has closed standard error, or set it to None.
