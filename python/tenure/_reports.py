"""Profiles and their reports, from Python."""

from __future__ import annotations

import html
import json
import os
import tempfile
from typing import Any, Self

from tenure import _cells, _native, _profiling
from tenure._install import install

File = str | os.PathLike[str]

# From the outermost.
_open: list[Profile] = []


class Report:
    """What `tenure report` says. Each key of its JSON is an attribute, such as `peak` and `leaks`.

    `print` shows the text, and a notebook shows the page.
    """

    def __init__(
        self, path: File, *others: File, against: File | None = None, ram: int | str | None = None
    ) -> None:
        from tenure import _planning

        size = None if ram is None else str(ram)
        self._report = _planning.Report([path, *others], size, [] if against is None else [against])
        self._figures: dict[str, Any] = json.loads(self._report.json())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._figures:
            raise AttributeError(f"a report has no attribute {name!r}")
        return self._figures[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._figures]

    def to_dict(self) -> dict[str, Any]:
        """What `tenure report --json` prints."""
        return dict(self._figures)

    def to_html(self) -> str:
        """The page that `tenure report --html` writes."""
        return self._report.html()

    def __repr__(self) -> str:
        return self._report.text()

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        page, style = html.escape(self.to_html()), "width:100%;height:900px;border:0"
        return (
            f'<iframe title="Memory report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
        )


def report(path: File, *others: File, against: File | None = None, ram: int | str | None = None) -> Report:
    """Read a profile, a trace or a PyTorch CUDA snapshot. A bad file raises `ValueError`.

    others: more profiles of the same job, such as those of other machines.
    against: an earlier run, to say what has grown and shrunk since.
    ram: the size that the job should fit in, in bytes or as text such as "4GiB". The advice aims at it.
    """
    return Report(path, *others, against=against, ram=ram)


class Profile:
    """Records the blocks that are allocated inside a `with` statement. Get one from `tenure.profile`."""

    def __init__(self, path: File | None) -> None:
        self._path = None if path is None else os.path.abspath(path)
        self._report: Report | None = None

    def __enter__(self) -> Self:
        install()
        self._folder = None if self._path else tempfile.mkdtemp(prefix="tenure-")
        self._file = self._path or os.path.join(self._folder or "", "with.profile")
        self._report, self._process = None, os.getpid()
        self._outer = os.environ.get(_profiling.VARIABLE)
        try:
            started = _profiling.start(self._file, is_temporary=not self._path)
        except BaseException:
            self._remove_folder()
            raise
        if started:
            self._file = started
            _open.append(self)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        _native.name_files(_cells.names())
        # One that another thread or task has started inside this one ends with it.
        while self in _open:
            _profiling.end(error, _open.pop()._outer)
        # A forked child may come by here too.
        if self._folder and self._process == os.getpid():
            try:
                self._report = Report(self._file) if os.path.exists(self._file) else None
            finally:
                self._remove_folder()

    def _remove_folder(self) -> None:
        if self._folder:
            __import__("shutil").rmtree(self._folder, ignore_errors=True)

    def report(self) -> Report:
        """What has been recorded. It can be asked for inside the statement too."""
        if not hasattr(self, "_file"):
            raise RuntimeError("nothing has been recorded: use the profile in a with statement")
        return self._report or Report(self._file)

    def __repr__(self) -> str:
        return f"<tenure.Profile in {self._path or 'a temporary file'}>"

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


def profile(path: File | None = None) -> Profile:
    """Profile the body of a `with` statement, and the processes that it starts.

    This calls `install`. With no path, no file is left. Profiles may be nested.
    """
    return Profile(path)
