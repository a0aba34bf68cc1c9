"""`@pytest.mark.max_memory("200MiB")`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import pytest

import tenure


def pytest_configure(config: pytest.Config) -> None:
    help_text = 'max_memory(size): fail if the test has more than that live at once, such as "200MiB"'
    config.addinivalue_line("markers", help_text)


# Every run of pytest loads this, and old ones would refuse a hook wrapper.
@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if marker := item.get_closest_marker("max_memory"):
            vars(item)["runtest"] = partial(run_within, marker, item.runtest)


def run_within(marker: pytest.Mark, run: Callable[[], None]) -> None:
    from tenure._planning import parse_size

    match (*marker.args, *marker.kwargs.values()):
        case [size]:
            most = parse_size(str(size))
        case _:
            raise TypeError('max_memory takes one size, such as "200MiB"')
    with tenure.profile() as profile:
        run()
    whole = profile.report().all_blocks
    if whole and whole["peak_live_bytes"] > most:
        rows = [f"{whole['peak_live_bytes'] / 2**20:.1f} MiB was live at once, and max_memory is {size}:"]
        for line in (line for line in whole["peak"] if line["bytes"] >= whole["peak_live_bytes"] / 100):
            where = f"{line['file']}:{line['line']}  {line['source'] or ''}" if line["file"] else "no line"
            rows.append(f"{line['bytes'] / 2**20:10.1f} MiB  {where}")
        pytest.fail("\n".join(rows), pytrace=False)
