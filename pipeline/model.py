"""A trained model as plain data, and its one file."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from .errors import RcnnError, refuse_newer
from .network.spec import NetworkSpec, Weights
from .regression import Regressor
from .scorer import Scorer

FORMAT = 1
_KEY = "classic-rcnn"
_ARRAYS = ("weights", "scorer", "regressor")


@dataclass(frozen=True)
class Model:
    classes: list[str]
    search: dict[str, Any]  # arguments of `selective_search`
    max_boxes: int | None
    shape_prior: list[float] | None
    network: NetworkSpec
    layer: str
    max_per_image: int
    nms_iou: float
    threshold: float  # the score from which a detection is worth showing
    fingerprint: str
    weights: Weights
    scorer: Scorer
    regressor: Regressor

    def to_bytes(self) -> bytes:
        settings = {name: value for name, value in vars(self).items() if name not in _ARRAYS}
        settings |= {"format": FORMAT, "network": asdict(self.network)}
        groups = zip(_ARRAYS, (self.weights, self.scorer._asdict(), self.regressor._asdict()))
        tensors = {
            f"{group}.{name}": np.asarray(array, order="C")
            for group, arrays in groups
            for name, array in arrays.items()
        }
        return save(tensors, {_KEY: json.dumps(settings)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        try:
            with safe_open(path, "numpy") as file:
                settings = json.loads((file.metadata() or {})[_KEY])
                refuse_newer(path, settings.pop("format"), FORMAT)
                groups: dict[str, Weights] = {group: {} for group in _ARRAYS}
                for key in file.keys():  # noqa: SIM118 (It is not a dict.)
                    group, _, name = key.partition(".")
                    groups[group][name] = file.get_tensor(key)
            settings["network"] = NetworkSpec(**settings["network"])
            scorer, regressor = Scorer(**groups["scorer"]), Regressor(**groups["regressor"])
            return cls(**settings, weights=groups["weights"], scorer=scorer, regressor=regressor)
        except FileNotFoundError:
            raise RcnnError(f"{path}: there is no such file") from None
        except (SafetensorError, OSError, KeyError, TypeError, ValueError):
            raise RcnnError(
                f"{path}: damaged, or not a model; `rcnn run` writes results/model.safetensors"
            ) from None
