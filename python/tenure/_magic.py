"""`%%tenure`, for IPython and notebooks."""

from typing import Any


def register(shell: Any) -> None:
    def tenure(line: str, cell: str) -> object:
        """Profile this cell, and show where its memory went. `%%tenure FILE` keeps the profile there."""
        from IPython.display import display

        from tenure._reports import Profile

        # The comment stands for the magic's own line, so that the others keep their numbers.
        source = shell.transform_cell(f"# %%tenure\n{cell}")
        number = len(shell.history_manager.input_hist_raw) - 1
        code = shell.compile(source, shell.compile.cache(source, number), "exec")
        profile = Profile(line.strip() or None)
        try:
            with profile:
                shell.ex(code)
        except (MemoryError, KeyboardInterrupt):
            # That is when the report is wanted most.
            display(profile.report())
            raise
        return profile.report()

    shell.register_magic_function(tenure, "cell")
