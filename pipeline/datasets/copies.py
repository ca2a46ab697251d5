"""Copies of one picture, which must not lie on both sides of a split."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from ..errors import RcnnError
from .dataset import seeded_choice
from .source import Source

_AUGMENTED = re.compile(r"\.rf\.[0-9a-f]{32}$")  # Roboflow's copies of a photograph end so.


def originals(source: Source, ids: Iterable[str]) -> dict[str, str]:
    """For each image whose file has the same bytes as others, the first of their ids."""
    by_size, by_content = defaultdict(list), defaultdict(list)
    for id in ids:
        with suppress(RcnnError):  # Reading its annotation will name the fault.
            if file := source.image(id):
                by_size[file.stat().st_size].append((id, file))
    for id, file in (each for alike in by_size.values() if len(alike) > 1 for each in alike):
        with file.open("rb") as opened:
            by_content[hashlib.file_digest(opened, "sha256").digest()].append(id)
    return {id: min(same) for same in by_content.values() if len(same) > 1 for id in same}


def draw_together(
    ids: Sequence[str], share: float, fewest: int, purpose: str, copies: Mapping[str, str]
) -> list[str]:
    """A seeded `share` of the photographs, each with all its copies, exact or augmented."""
    photographs = {id: _AUGMENTED.sub("", copies.get(id, id)) for id in ids}
    if len(distinct := sorted(set(photographs.values()))) == 1:
        photographs, distinct = {id: id for id in ids}, list(ids)
    chosen = set(seeded_choice(distinct, max(fewest, round(len(distinct) * share)), purpose))
    return [id for id in ids if photographs[id] in chosen]
