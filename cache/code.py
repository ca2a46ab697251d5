"""The digest of a function's code, and making sure that it is the code that runs."""

import json
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..pipeline.errors import RcnnError, listed
from ..pipeline.sources import installation_stamps, is_unchanged
from .atomic import write_atomically
from .fingerprint import fingerprint
from .modules import was_imported_unseen
from .reach import Reach

IN_KEYS = False

# Parsing our source would double the time of a command that has nothing to do.
_MEMO = Path(__file__).with_name("__pycache__") / "digests.json"

# A digest, the files that it covers by module, and the top-level modules where a plug-in's ends.
Found = tuple[str, dict[str, str], list[str]]


@dataclass(frozen=True)
class Code:
    entries: tuple[str, ...]  # functions, each as `module:name`
    folders: tuple[Path, ...]  # where plug-ins may lie
    digest: str

    def verify(self) -> None:
        """Stop unless this process, which may be a worker, runs the code of the digest."""
        digest, files, outside = _found(self.entries, self.folders)
        if changed := [file for file in files.values() if not is_unchanged(file)]:
            raise RcnnError(
                f"{listed(changed, 3)} changed while Python was running. Start it again: what was "
                "finished before is kept"
            )
        for name, file in files.items():
            loaded = getattr(sys.modules.get(name), "__file__", None) or file
            if loaded != file and not Path(loaded).samefile(file):
                raise RcnnError(f"{file} is hidden by {loaded}, of the same name: rename one")
        if unseen := list(filter(was_imported_unseen, outside)):
            raise RcnnError(
                f"{listed(unseen)}: imported from a folder that was added while running, where "
                "edits would go unnoticed; move it into the workspace, or onto PYTHONPATH"
            )
        if digest != self.digest:
            raise RcnnError(
                "a worker runs other code than the command: give both the same classic-rcnn and "
                "plug-ins, and restart the worker"
            )


def code_of(*entries: str, folders: tuple[Path, ...] = ()) -> Code:
    return Code(entries, folders, _found(entries, folders)[0])


@cache
def _found(entries: tuple[str, ...], folders: tuple[Path, ...]) -> Found:
    state, known = _memo()
    if (key := " ".join(entries)) in known:
        return known[key]
    reach = Reach(entries, folders)
    is_ours = all(each.is_ours for each in reach.visited)
    files = {each.name: str(each.file) for each, _ in reach.names}
    found = reach.digest, files, [] if is_ours else reach.outside
    if is_ours and all(is_unchanged(str(each.file)) for each in reach.visited):
        known[key] = found
        with suppress(OSError):  # In an installation that cannot be written, we parse each time.
            write_atomically(_MEMO, json.dumps({state: dict(known)}))
    return found


@cache
def _memo() -> tuple[str, dict[str, Found]]:
    """It holds only while no file of ours has been touched."""
    state = fingerprint(installation_stamps)
    with suppress(OSError, ValueError, KeyError, TypeError):
        return state, json.loads(_MEMO.read_bytes())[state]
    return state, {}
