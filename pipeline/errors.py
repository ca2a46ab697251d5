"""The error that users are meant to read."""

from collections.abc import Sequence

IN_KEYS = False


class RcnnError(Exception):
    """A fault that the user can mend. The message names it, and needs no traceback."""


def listed(items: Sequence[str], most: int = 8) -> str:
    """Join names for a message that must stay short however many there are."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def reason(error: BaseException) -> str:
    """A library's error in one line."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.partition("\n")[0]


def raise_all(faults: Sequence[str]) -> None:
    """Report every fault at once, so that mending a dataset takes one round."""
    if len(faults) == 1:
        raise RcnnError(faults[0])
    if faults:
        raise RcnnError("\n  ".join([f"{len(faults)} faults:", *faults]))


def refuse_newer(path: object, found: int, known: int) -> None:
    if found > known:
        raise RcnnError(
            f"{path} is in format {found}, and this release reads up to {known}: "
            "upgrade classic-rcnn"
        )


def is_out_of_memory(error: RuntimeError) -> bool:
    """A GPU's. MPS, cuBLAS and cuDNN have no class of error for it."""
    return "out of memory" in str(error) or "ALLOC_FAILED" in str(error)
