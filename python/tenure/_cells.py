"""What a notebook's user calls the files that IPython makes of cells."""

import linecache
import sys


def names() -> dict[str, str]:
    """Such as `In[3]`, for each cell's file. It is empty outside IPython."""
    if not (shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()):
        return {}
    labels = {file: shell.compile.format_code_name(file) for file in list(linecache.cache)}
    return {file: label[1] for file, label in labels.items() if label}
