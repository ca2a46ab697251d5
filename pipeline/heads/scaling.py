"""The one constant that features are multiplied by, so that C and the penalty fit any network."""

import numpy as np

from ..features.regions import FeatureRows

_TARGET_NORM = 20
_SAMPLED = 200  # images, and regions of each
_SEED = 3


class FeatureScale:
    """Shown each of `images` training images in turn, it samples the mean norm."""

    def __init__(self, images: int) -> None:
        self._rng = np.random.default_rng(_SEED)
        self._chosen = iter(self._rng.permutation(images) < _SAMPLED)
        self._norms: list[np.ndarray] = []

    def observe(self, features: FeatureRows) -> None:
        if next(self._chosen):
            values = features[self._rng.permutation(len(features))[:_SAMPLED]].decode()
            self._norms.append(np.linalg.norm(values, axis=1))

    @property
    def factor(self) -> float:
        return _TARGET_NORM / (float(np.concatenate(self._norms).mean()) or 1)
