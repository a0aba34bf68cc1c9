"""Limits that are a share of what the system allows: "auto", or a percentage."""

import os

from tenure import _native

# The share, and after a space the id of the ledger that a job's processes have in common.
VARIABLE = "TENURE_SHARE"

_follows_forks = False


def is_share(limit: object) -> bool:
    return isinstance(limit, str) and (limit.strip().lower() == "auto" or limit.rstrip().endswith("%"))


def set_share(limit: str, is_forked: bool = False) -> None:
    """Guard this process, and tell its children to guard theirs."""
    global _follows_forks
    limit = "".join(limit.lower().split())
    share = None if limit == "auto" else _fraction(limit)
    ledger = os.environ.get(VARIABLE, "").partition(" ")[2]
    most, joined = _native.guard(share, cgroups(), int(ledger) if ledger.isdigit() else None, is_forked)
    if not is_forked:
        _native.default_pool().limit = most
    os.environ[VARIABLE] = f"{limit} {'' if joined is None else joined}"
    if not _follows_forks:
        _follows_forks = True
        os.register_at_fork(after_in_child=lambda: inherit_share(is_forked=True))


def inherit_share(is_forked: bool = False) -> None:
    if limit := os.environ.get(VARIABLE, "").partition(" ")[0]:
        set_share(limit, is_forked)


def clear_share() -> None:
    os.environ.pop(VARIABLE, None)
    _native.unguard()


def _fraction(limit: str) -> float:
    try:
        if 0 < (percent := float(limit.removesuffix("%"))) <= 100:
            return percent / 100
    except ValueError:
        pass
    raise ValueError(f"bad limit {limit!r}: a percentage must be above 0 and at most 100")


class Cgroup:
    """A folder of the kernel's that may limit this process's memory."""

    def __init__(self, folder: str, version: int) -> None:
        self.folder, self.version = folder, version


def cgroups(process: str = "/proc/self") -> list[Cgroup]:
    """The process's memory cgroup and each ancestor that is mounted, in both versions."""
    paths = {}
    for line in _lines(f"{process}/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths[1 if controllers else 2] = path
    found: dict[str, Cgroup] = {}
    for line in _lines(f"{process}/mountinfo"):
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        version = {"cgroup2": 2, "cgroup": 1}.get(system[0], 0)
        if version not in paths or (version == 1 and "memory" not in system[-1].split(",")):
            continue
        root, top = map(_unescape, mount[3:5])
        below = os.path.relpath(paths[version], root).split("/")
        # A container may see its own group at the top, under a name that only the host knows.
        if below[0] in (".", "..") or not os.path.isdir(os.path.join(top, *below)):
            below = []
        for depth in range(len(below), -1, -1):
            folder = os.path.join(top, *below[:depth])
            found[folder] = Cgroup(folder, version)
    return list(found.values())


def _lines(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return [os.fsdecode(line) for line in file.read().splitlines()]
    except OSError:
        return []


def _unescape(field: str) -> str:
    """The kernel writes a space, a tab, a newline or a backslash as a backslash and three octal digits."""
    first, *others = field.split("\\")
    return first + "".join(chr(int(part[:3], 8)) + part[3:] for part in others)
