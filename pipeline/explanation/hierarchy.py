"""One of selective search's eight hierarchies, with the shapes of its regions."""

from typing import NamedTuple

import numpy as np

from ..proposals.selective.grouping import merges
from ..proposals.selective.search import segmentations, shrunk


class Hierarchy(NamedTuple):
    """Regions are numbered as they arise: the segments first, and the whole image last."""

    segments: np.ndarray  # each pixel's, at the size that the search works at
    merged_into: np.ndarray  # by region; the last names itself

    @property
    def segment_count(self) -> int:
        return (len(self.merged_into) + 1) // 2

    def level(self, regions: int) -> np.ndarray:
        """Each pixel's region, at the moment when so many are left."""
        made = 2 * self.segment_count - min(regions, self.segment_count)
        top = np.arange(len(self.merged_into))
        for region in reversed(range(made)):
            if self.merged_into[region] < made:
                top[region] = top[self.merged_into[region]]
        return top[self.segments]


def hierarchy_of(image: np.ndarray, working_size: int) -> Hierarchy:
    """The last one that uses every cue. Its segments are the larger ones, and easier to see."""
    *_, (labels, segments) = segmentations(shrunk(image, working_size))
    return Hierarchy(labels, merges(segments, with_colour=True)[1])
