"""Proposals that were computed elsewhere."""

from pathlib import Path

import numpy as np
from scipy.io import loadmat

from ..boxes.geometry import is_inside
from ..datasets.files import visible_files
from ..errors import RcnnError, reason

# The columns that hold x1, y1, x2, y2, and what to add to make them zero-based and half-open.
_LAYOUTS = {
    "rcnn": ([1, 0, 3, 2], [-1, -1, 0, 0]),
    "fast_rcnn": ([0, 1, 2, 3], [0, 0, 1, 1]),
    "half_open": ([0, 1, 2, 3], [0, 0, 0, 0]),
}


class ImportedProposals:
    """A MATLAB file with the cells `images` and `boxes`, or a folder of such files, or a folder
    with one `<id>.npy`, `<id>.mat` or `<id>_boxes.mat` for each image."""

    def __init__(self, path: Path, layout: str) -> None:
        self._path, self._layout = path, layout
        self._found: dict[str, np.ndarray] = {}
        for file in visible_files(path, (".mat", ".npy")) if path.is_dir() else [path]:
            try:
                self._found |= _read(file)
            except NotImplementedError:
                raise RcnnError(f"{file}: save it from MATLAB with -v7, not -v7.3") from None
            except KeyError as error:
                raise RcnnError(f"{file}: cannot read proposals: it has no {error}") from None
            except Exception as error:  # Parsing a damaged file can raise almost anything.
                raise RcnnError(f"{file}: cannot read proposals: {reason(error)}") from None

    def boxes(self, id: str, width: int, height: int) -> np.ndarray:
        """An image's proposals in the file's order. An empty list becomes the whole image."""
        given = self._found.get(id, self._found.get(f"{id}_boxes"))
        if given is None:
            raise RcnnError(f"{self._path}: has no proposals for {id}")
        if not given.size:
            return np.array([[0, 0, width, height]], np.float32)
        if given.ndim != 2 or given.shape[1] != 4 or given.dtype.kind not in "iuf":
            raise RcnnError(f"{self._path}: the proposals for {id} are not N x 4 numbers")
        columns, shift = _LAYOUTS[self._layout]
        boxes = given[:, columns].astype(np.float32) + np.array(shift, np.float32)
        if not (valid := is_inside(boxes, width, height)).all():
            raise RcnnError(
                f"{self._path}: the proposal {given[valid.argmin()].tolist()} is not a box inside "
                f"{id} ({width} x {height}); is proposals.layout={self._layout} right?"
            )
        return boxes


def _read(file: Path) -> dict[str, np.ndarray]:
    if file.suffix.lower() == ".npy":
        return {file.stem: np.load(file)}
    variables = loadmat(file)
    boxes = variables["boxes"]
    if boxes.dtype != object:
        return {file.stem: boxes}
    ids = [str(np.ravel(cell)[0]).strip() for cell in variables["images"].ravel()]
    return dict(zip(ids, boxes.ravel(), strict=True))
