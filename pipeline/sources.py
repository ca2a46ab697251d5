"""Noticing source files that change under a running process.

Python runs a module as it was when imported, and a key describes it as it was when read. The two
agree only if the file has stayed as it was since before both.
"""

import os
from pathlib import Path

IN_KEYS = False

ROOT = Path(__file__).parents[1]
PARTS = ("pipeline", "cache", "stages", "experiments")

Stamp = tuple[int, int, int]


def stamp(path: Path | str) -> Stamp | None:
    """What any write changes, even one that restores the size and the modification time."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (A Path for each of a dataset's files would be slow.)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


# This is imported before any other module of ours.
installation_stamps = {
    folder + os.sep + name: stamp(folder + os.sep + name)
    for part in PARTS
    for folder, _, names in os.walk(ROOT / part)
    for name in names
    if name.endswith(".py")
}
_first_seen = dict(installation_stamps)


def is_unchanged(file: str) -> bool:
    """Since we were imported or, for a file that is not our source, since it was first asked."""
    now = stamp(file)
    return _first_seen.setdefault(file, now) == now
