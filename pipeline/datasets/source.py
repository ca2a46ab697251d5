"""What each format's reader offers."""

from pathlib import Path
from typing import Protocol

from .annotation import Annotation
from .dataset import Metric


class Source(Protocol):
    folder: Path
    metric: Metric
    declared_classes: list[str]  # Some formats list their classes, used or not.

    def split_names(self) -> list[str]:
        """The splits that the dataset defines, in lower case."""
        ...

    def split(self, name: str) -> list[str]:
        """The ids in one of `split_names`, each once."""
        ...

    def labelled_ids(self) -> list[str]:
        """Every id that has an annotation."""
        ...

    def unlabelled_count(self) -> int:
        """How many images have none."""
        ...

    def is_labelled(self, id: str) -> bool: ...

    def annotation(self, id: str) -> Annotation:
        """What is known of an image; an unlabelled one has no objects."""
        ...
