"""How a shard holds the boxes, features or maps of some images."""

import numpy as np

from ..pipeline.features.maps import FeatureMap
from ..pipeline.features.packed import Packed
from ..pipeline.features.quantised import Features
from .store import Artefact


def pack_boxes(ids: list[str], boxes: list[np.ndarray]) -> Artefact:
    """Rows `rows[i]:rows[i + 1]` belong to image i."""
    rows = np.cumsum([0, *map(len, boxes)])
    return Artefact({"boxes": np.concatenate(boxes), "rows": rows}, {"ids": ids})


def unpack_boxes(shard: Artefact) -> dict[str, np.ndarray]:
    return dict(zip(shard.meta["ids"], np.split(shard.arrays["boxes"], shard.arrays["rows"][1:-1])))


def pack_features(ids: list[str], boxes: list[np.ndarray], features: list[Packed]) -> Artefact:
    """Image i has the values `starts[i]:starts[i + 1]`."""
    shard, joined = pack_boxes(ids, boxes), Packed.join(features)
    shard.meta["width"] = joined.width
    shard.arrays |= dict(zip(("mask", "values", "scale", "offset"), joined.arrays))
    shard.arrays["starts"] = np.cumsum([0, *(len(part.values) for part in features)])
    return shard


def packed_rows(shard: Artefact, index: int) -> tuple[np.ndarray, Packed]:
    """The boxes and features of one image of a shard."""
    arrays = shard.arrays
    rows, values = (slice(*arrays[name][index : index + 2]) for name in ("rows", "starts"))
    boxes, mask, scale, offset = (arrays[k][rows] for k in ("boxes", "mask", "scale", "offset"))
    return boxes, Packed(mask, arrays["values"][values], scale, offset, shard.meta["width"])


def unpack_features(shard: Artefact, index: int) -> tuple[np.ndarray, Features]:
    boxes, rows = packed_rows(shard, index)
    return boxes, rows.unpacked()


def pack_maps(ids: list[str], maps: list[FeatureMap]) -> Artefact:
    """Image i has `grids[i]` rows and columns of cells, which follow those of image i - 1."""
    grids = np.array([(each.rows, each.columns) for each in maps])
    cells = Features.join([each.cells for each in maps])
    return Artefact(vars(cells) | {"grids": grids}, {"ids": ids})


def unpack_maps(shard: Artefact) -> dict[str, FeatureMap]:
    arrays = shard.arrays
    cells, grids = Features(arrays["codes"], arrays["scale"], arrays["offset"]), arrays["grids"]
    ends = np.cumsum(grids.prod(axis=1))
    return {
        id: FeatureMap(cells[end - rows * columns : end], rows, columns)
        for id, (rows, columns), end in zip(shard.meta["ids"], grids.tolist(), ends)
    }
