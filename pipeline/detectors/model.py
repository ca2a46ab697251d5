"""A trained detector as plain data, and its one file."""

import json
import os
import zlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..errors import RcnnError, refuse_newer
from ..features.spec import Weights
from .calibration import Calibration

FORMAT = 2
_KEY = "classic-rcnn"
_COMMON = ("kind", "classes", "threshold", "fingerprint")


@dataclass(frozen=True)
class Model:
    kind: str  # which `Method` the settings and tensors are for
    classes: list[str]
    threshold: float  # the score from which a detection is worth showing
    fingerprint: str
    settings: dict[str, Any]
    tensors: dict[str, Weights]  # by group
    calibration: Calibration | None = None

    def confidences(self, scores: np.ndarray) -> list[float | None]:
        return self.calibration(scores).tolist() if self.calibration else [None] * len(scores)

    def to_bytes(self) -> bytes:
        header = {name: getattr(self, name) for name in _COMMON} | self.settings
        header["calibration"] = self.calibration and self.calibration._asdict()
        tensors = {
            f"{group}.{name}": np.asarray(array, order="C")
            for group, arrays in self.tensors.items()
            for name, array in arrays.items()
        }
        header |= {"format": FORMAT, "crc32": _checksum(header, tensors)}
        return save(tensors, {_KEY: json.dumps(header)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})[_KEY])
                refuse_newer(path, version := header.pop("format"), FORMAT)
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            if version == 1:
                # It has no checksum. These flags end the file, so a blank tail clears them.
                header["kind"], is_whole = "rcnn", tensors["scorer.trained"].any()
            else:
                is_whole = header.pop("crc32") == _checksum(header, tensors)
            if not is_whole:
                raise RcnnError(f"{path}: damaged; copy it again, or let `rcnn run` rewrite it")
            groups: dict[str, Weights] = defaultdict(dict)
            for key, tensor in tensors.items():
                group, _, name = key.partition(".")
                groups[group][name] = tensor
            common = {name: header.pop(name) for name in _COMMON}
            if calibration := header.pop("calibration", None):
                common["calibration"] = Calibration(**calibration)
            return cls(**common, settings=header, tensors=groups)
        except FileNotFoundError:
            raise RcnnError(f"{path}: there is no such file") from None
        except (SafetensorError, OSError, KeyError, TypeError, ValueError, AttributeError):
            raise RcnnError(
                f"{path}: damaged, or not a model; `rcnn run` writes results/model.safetensors"
            ) from None


def _checksum(header: dict[str, Any], tensors: Weights) -> int:
    layout = {name: (array.dtype.str, array.shape) for name, array in tensors.items()}
    checksum = zlib.crc32(json.dumps([header, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].ravel().view(np.uint8).data, checksum)
    return checksum
