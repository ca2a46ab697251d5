"""What each format's reader offers."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, Protocol

from .annotation import Annotation
from .dataset import Metric


class Numbering(NamedTuple):
    """What the numbers in a COCO result file stand for."""

    images: dict[str, str]  # ids, by their `image_id` as text
    classes: dict[int | str, str]  # names, by `category_id`, in its order


class Source(Protocol):
    folder: Path
    metric: Metric
    is_coco: bool
    declared_classes: list[str]  # Some formats list their classes, used or not.
    notes: list[str]  # what it assumed about the splits

    def split_names(self) -> list[str]:
        """The splits that the dataset defines, in lower case."""
        ...

    def other_groups(self) -> list[str]:
        """Folders or files that a user may name as splits, though their names do not say so."""
        ...

    def split(self, name: str) -> list[str]:
        """The ids in one of `split_names` or `other_groups`, each once."""
        ...

    def ids(self) -> list[str]:
        """Of every image, labelled or not."""
        ...

    def labelled_ids(self) -> list[str]:
        """Every id that has an annotation."""
        ...

    def unlabelled_count(self) -> int:
        """How many images have none."""
        ...

    def is_labelled(self, id: str) -> bool: ...

    def image(self, id: str) -> Path | None: ...

    def annotation(self, id: str) -> Annotation:
        """What is known of an image; an unlabelled one has no objects."""
        ...

    def numbering(self, ids: Collection[str]) -> Numbering:
        """For results on those images. A format without numbers gives the usual converters'."""
        ...
