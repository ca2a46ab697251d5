"""Which images share a shard."""

import zlib
from collections.abc import Iterator, Sequence

from ..pipeline.datasets.dataset import Sample

IN_KEYS = False  # It changes how results are cut into files, and never the results.

PROPOSAL_IMAGES_A_SHARD = 16
REGIONS_A_SHARD = 4096
_MAPS_A_SHARD = 16
MAP_SHARDS_IN_MEMORY = 64  # enough for the images that training shuffles at a time
_MOST_IMAGES_A_SHARD = 32
TYPICAL_PROPOSALS = 2000


def proposal_shards(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    return into_shards(samples, PROPOSAL_IMAGES_A_SHARD)


def map_shards(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    return into_shards(samples, _MAPS_A_SHARD)


def feature_shards(samples: Sequence[Sample], max_boxes: int | None) -> Iterator[list[Sample]]:
    images = REGIONS_A_SHARD // (max_boxes or TYPICAL_PROPOSALS)
    return into_shards(samples, min(max(1, images), _MOST_IMAGES_A_SHARD))


def into_shards(samples: Sequence[Sample], typical: int) -> Iterator[list[Sample]]:
    """Runs of about `typical` images. Ids choose the cuts, so a new image changes few shards."""
    shard: list[Sample] = []
    for sample in samples:
        shard.append(sample)
        if len(shard) == 2 * typical or zlib.crc32(sample.id.encode()) % typical == 0:
            yield shard
            shard = []
    if shard:
        yield shard
