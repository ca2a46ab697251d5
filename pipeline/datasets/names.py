"""Names of classes and of splits, as people spell them."""

import re
import unicodedata
from functools import cache

from .files import composed

VALIDATION_NAMES = ("val", "valid", "validation", "eval", "evaluation", "dev")
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_SPLITS = {name: name for name in ("trainval", "train", "test", *VALIDATION_NAMES)}
_SPLITS |= {"training": "train", "testing": "test", "holdout": "test"}
_SPLIT_WORD = re.compile(
    rf"(?<![a-z])({'|'.join(_SPLITS)})(?:set|data|dataset|images?|imgs?|labels?|list)?(?![a-z])"
)


@cache
def tidied(name: str) -> str:
    """As it looks: on one line, with plain spaces, and in one Unicode form."""
    return composed(" ".join(_INVISIBLE.sub("", name).split()))


@cache
def folded(name: str) -> str:
    """Names that look the same, or differ only in case, are the same name."""
    visible = (each for each in tidied(name) if unicodedata.category(each) != "Cf")
    return "".join(visible).casefold()


@cache
def split_in(parts: tuple[str, ...]) -> str | None:
    """The split that a path's parts name, as `train_images` or `instances_val2017` do.

    The first counts. One that names several, such as `train_test_split`, names none.
    """
    for part in parts:
        text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part).lower().replace("test-dev", "test")
        text = re.sub(r"train[-_ +]val(?![a-z])", "trainval", text)
        if len(names := {_SPLITS[word] for word in _SPLIT_WORD.findall(text)}) == 1:
            return names.pop()
    return None
