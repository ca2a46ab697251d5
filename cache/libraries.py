"""The libraries whose versions are recorded beside what they helped to compute."""

from functools import cache

IN_KEYS = False

LIBRARIES = (
    *("classic-rcnn", "torch", "torchvision", "timm", "numpy", "scipy", "numba", "pillow"),
    *("opencv-contrib-python-headless", "scikit-learn"),
)


@cache
def library_versions() -> dict[str, str]:
    from importlib.metadata import distributions

    return {name: each.version for name in LIBRARIES for each in distributions(name=name)}
