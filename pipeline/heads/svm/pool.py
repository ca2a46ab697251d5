"""The rows that some SVM still needs, each held once however many need it."""

from collections.abc import Callable, Iterable

import numpy as np

from ...features.quantised import Features

_HEADROOM = 1.25


class RowPool:
    """Slots are reused as SVMs evict their rows, so memory follows the mined set."""

    def __init__(self, like: Features, in_use: Callable[[], Iterable[np.ndarray]]) -> None:
        self.features = Features(*(field[:0].copy() for field in vars(like).values()))
        self._in_use = in_use
        self._free = np.empty(0, np.int64)

    def add(self, rows: Features) -> np.ndarray:
        """The slots that now hold `rows`. Those that `in_use` omits may go at the next call."""
        if len(rows) > len(self._free):
            self._make_room(len(rows))
        slots, self._free = self._free[: len(rows)], self._free[len(rows) :]
        for name, values in vars(rows).items():
            getattr(self.features, name)[slots] = values
        return slots

    def _make_room(self, wanted: int) -> None:
        used = np.zeros(len(self.features), bool)
        for slots in self._in_use():
            used[slots] = True
        size = max(len(used), int((used.sum() + wanted) * _HEADROOM))
        for array in vars(self.features).values():
            array.resize((size, *array.shape[1:]), refcheck=False)  # In place: no second copy.
        self._free = np.concatenate([np.flatnonzero(~used), np.arange(len(used), size)])
