"""Telling the demo's drawn scenes from real data, so that no figure passes for what it is not."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..pipeline.datasets.dataset import Sample

DEMO_IMAGES = 60
SYNTHETIC = "synthetic_"  # how the scenes' ids begin


def provenance(samples: Sequence["Sample"]) -> list[str]:
    """The note that belongs beside every figure measured on the scenes; none for other data."""
    if not all(sample.id.startswith(SYNTHETIC) for sample in samples):
        return []
    return ["The scenes are synthetic: they show the pipeline at work, not its accuracy on photos."]
