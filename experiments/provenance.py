"""Telling the demo's drawn scenes from real data, so that no figure passes for what it is not."""

from collections.abc import Iterable

DEMO_IMAGES = 60
SYNTHETIC = "synthetic_"  # how the scenes' ids begin


def provenance(ids: Iterable[str]) -> list[str]:
    """The note that belongs beside every figure measured on the scenes; none for other data."""
    if not all(id.startswith(SYNTHETIC) for id in ids):
        return []
    return ["The scenes are synthetic: they show the pipeline at work, not its accuracy on photos."]
