"""The folder of `rcnn evaluate --out`, which may hold a user's own files."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ..cache.atomic import write_together
from ..cache.fingerprint import digest
from ..pipeline.errors import RcnnError, listed

_WRITTEN = ".rcnn-written.json"  # the digests of what we wrote there


def require_free(folder: Path, names: Iterable[str]) -> None:
    """Refuse to replace a file, unless we wrote it and nobody has edited it since."""
    present = [name for name in names if (folder / name).exists()]
    if not (folder / _WRITTEN).exists() and _is_from_format_1(folder):
        present = [name for name in present if not name.startswith(("results.", "report."))]
    written = _written(folder)
    if theirs := [name for name in present if digest((folder / name).read_bytes()) not in written]:
        raise RcnnError(
            f"{folder} has {listed(theirs)}, which rcnn did not write as they are now: "
            "move them, or choose another --out"
        )


def write_report(folder: Path, files: Mapping[str, str], names: Collection[str]) -> None:
    """Those of `names` that an earlier call wrote, and that this one does not, would mislead."""
    require_free(folder, names)
    for name in set(names).difference(files):
        (folder / name).unlink(missing_ok=True)
    # The last call's digests stay, in case this one is killed between its files.
    digests = [digest(text.encode()) for text in files.values()] + _written(folder)[: len(names)]
    contents = {_WRITTEN: json.dumps(digests), **files}
    write_together({folder / name: text for name, text in contents.items()})


def _written(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, TypeError):
        return list(json.loads((folder / _WRITTEN).read_bytes()))
    return []


def _is_from_format_1(folder: Path) -> bool:
    """That release kept no digests, and wrote all its files together."""
    with suppress(OSError, ValueError, TypeError):
        keys = set(json.loads((folder / "results.json").read_bytes()))
        return keys >= {"runs", "failures", "metric", "match_iou"}
    return False
