"""One object, as a `Detector` reports it."""

from typing import Any, NamedTuple, Self

Box = tuple[float, ...]  # x1, y1, x2, y2 in the image's own pixels, zero-based and half-open


class _Triple(NamedTuple):
    label: str
    score: float
    box: Box


class Detection(_Triple):
    """It unpacks into its label, score and box.

    `confidence` is the probability that it is right, or None if the model is not calibrated.
    """

    confidence: float | None = None

    def __new__(cls, label: str, score: float, box: Box, confidence: float | None = None) -> Self:
        detection = super().__new__(cls, label, score, box)
        detection.confidence = confidence
        return detection

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix(')')}, confidence={self.confidence})"

    def _asdict(self) -> dict[str, Any]:  # type: ignore[misc]
        return super()._asdict() | {"confidence": self.confidence}

    def _replace(self, **changes: Any) -> Self:  # type: ignore[misc]
        return type(self)(**self._asdict() | changes)

    @property
    def caption(self) -> str:
        if self.confidence is None:
            return f"{self.label} {self.score:.2f}"
        return f"{self.label} {self.confidence:.0%}"
