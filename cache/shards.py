"""How a shard holds the boxes, features or maps of some images."""

import numpy as np

from ..pipeline.features.maps import FeatureMap
from ..pipeline.features.quantised import Features
from ..pipeline.hardware.compiling import compiled
from .store import Artefact


def pack_boxes(ids: list[str], boxes: list[np.ndarray]) -> Artefact:
    """Rows `rows[i]:rows[i + 1]` belong to image i."""
    rows = np.cumsum([0, *map(len, boxes)])
    return Artefact({"boxes": np.concatenate(boxes), "rows": rows}, {"ids": ids})


def unpack_boxes(shard: Artefact) -> dict[str, np.ndarray]:
    return dict(zip(shard.meta["ids"], np.split(shard.arrays["boxes"], shard.arrays["rows"][1:-1])))


def pack_features(ids: list[str], boxes: list[np.ndarray], features: list[Features]) -> Artefact:
    """Most values are zero after a ReLU, so a bit marks the others and only they are kept."""
    shard = pack_boxes(ids, boxes)
    values = [_non_zero(part.codes.ravel()) for part in features]
    shard.meta["width"] = features[0].width
    shard.arrays |= {
        "mask": np.concatenate([np.packbits(part.codes, axis=1) for part in features]),
        "values": np.concatenate(values),
        "starts": np.cumsum([0, *map(len, values)]),
        "scale": np.concatenate([part.scale for part in features]),
        "offset": np.concatenate([part.offset for part in features]),
    }
    return shard


def unpack_features(shard: Artefact, index: int) -> tuple[np.ndarray, Features]:
    """The boxes and features of one image of a shard."""
    arrays = shard.arrays
    rows = slice(*arrays["rows"][index : index + 2])
    codes = np.unpackbits(arrays["mask"][rows], axis=1, count=shard.meta["width"])
    _fill(codes.ravel(), arrays["values"][slice(*arrays["starts"][index : index + 2])])
    return arrays["boxes"][rows], Features(codes, arrays["scale"][rows], arrays["offset"][rows])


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


# Both loops avoid branches. Numpy's boolean indexing mispredicts on such masks, and is slower.
@compiled()
def _non_zero(codes: np.ndarray) -> np.ndarray:
    values = np.empty(len(codes) + 1, np.uint8)
    count = np.uint64(0)
    for code in codes:
        values[count] = code
        count += np.uint64(code != 0)
    return values[:count].copy()


@compiled()
def _fill(bits: np.ndarray, values: np.ndarray) -> None:
    padded = np.append(values, np.zeros(1, np.uint8))
    taken = np.uint64(0)
    for i in range(len(bits)):
        bit = bits[i]
        bits[i] = bit * padded[taken]
        taken += np.uint64(bit)
