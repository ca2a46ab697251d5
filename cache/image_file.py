"""An image as a key names it."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..pipeline.images import decode_image
from .files import changed_meanwhile
from .fingerprint import digest


@dataclass(frozen=True)
class ImageFile:
    id: str
    digest: str | None
    upright: bool
    path: Path = field(compare=False)  # It is in no fingerprint: a dataset may move.

    def read(self) -> np.ndarray:
        """The very bytes that are checked are decoded, so no other pixels can get its key."""
        content = self.path.read_bytes()
        if digest(content) != self.digest:
            raise changed_meanwhile(self.path)
        return decode_image(content, self.path, upright=self.upright)
