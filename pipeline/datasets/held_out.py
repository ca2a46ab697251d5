"""The training images that are set aside: to watch fine-tuning, and to calibrate scores."""

from collections.abc import Sequence

from .copies import draw_together
from .dataset import Dataset, seeded_choice

_FINETUNING_SHARE, _MOST_FOR_FINETUNING = 0.05, 100
_CALIBRATION_SHARE, _MOST_FOR_CALIBRATION = 0.35, 500  # A drawn third of the images fits whole.


def held_out_of_finetuning(ids: Sequence[str]) -> list[str]:
    count = min(int(len(ids) * _FINETUNING_SHARE), _MOST_FOR_FINETUNING)
    return seeded_choice(ids, count, "held out")


def held_out_for_calibration(dataset: Dataset) -> list[str]:
    """The validation images, or so few of them that what trains without them stays alike."""
    count = min(int(len(dataset.train) * _CALIBRATION_SHARE), _MOST_FOR_CALIBRATION)
    share = count / max(len(dataset.validation_ids), 1)
    return draw_together(dataset.validation_ids, share, 0, "calibration", copies={})
