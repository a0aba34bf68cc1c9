"""Makes a new `ulimit -v` or `-d` hold at once. The pool would notice it only some milliseconds later."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from tenure import _native
from tenure._wrapping import wrap_function


def hook(resource: ModuleType) -> None:
    def limits() -> list[tuple[int, int]]:
        return [resource.getrlimit(kind) for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]

    def set_and_trim(set_limit: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        before = limits()
        result = set_limit(*arguments, **keywords)
        if limits() != before:
            _native.default_pool().trim()
        return result

    for name in {"setrlimit", "prlimit"} & vars(resource).keys():
        wrap_function([resource], name, set_and_trim)
