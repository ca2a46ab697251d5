"""The folder of `rcnn detect --out`: one call's drawings, and the JSON that lists them."""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..cache.atomic import move_aside, write_atomically
from ..pipeline.errors import RcnnError

RESULTS = "detections.json"
DRAWN = ".detected.jpg"  # Added to the whole name, so that no drawing replaces an original.

log = logging.getLogger(__name__)


def earlier_files(folder: Path, drawings: Iterable[str]) -> list[Path]:
    """An earlier call's JSON, the drawings listed there, and any that we would replace."""
    names = set(drawings)
    if (results := folder / RESULTS).exists():
        try:
            content = json.loads(results.read_bytes())
            images, _ = content["images"], content["failures"]
            names |= {each.get("drawing") or Path(each["file"]).name + DRAWN for each in images}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise RcnnError(
                f"rcnn did not write {results}: move it, or choose another --out"
            ) from None
    inside = (name for name in map(Path, names) if not name.anchor and ".." not in name.parts)
    files = [Path(RESULTS), *sorted(name for name in inside if name.name.endswith(DRAWN))]
    return [name for name in files if (folder / name).is_file()]


@contextmanager
def fresh_results(folder: Path, earlier: list[Path], results: dict[str, Any]) -> Iterator[None]:
    """Move `earlier` files to a folder of their own, and write `results` however the block ends."""
    aside = move_aside(folder, (folder / name for name in earlier))
    try:
        yield
    finally:
        write_atomically(folder / RESULTS, json.dumps(results, indent=1))
    if earlier and all(_are_equal(aside / name, folder / name) for name in earlier):
        shutil.rmtree(aside)  # This call repeated the last.
    elif earlier:
        log.info("The last call's results are now in %s", aside)


def _are_equal(first: Path, second: Path) -> bool:
    return second.is_file() and first.read_bytes() == second.read_bytes()
