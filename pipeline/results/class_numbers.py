"""What a user says that the class numbers of result files stand for."""

from pathlib import Path

from ..datasets.text import whole_number
from ..datasets.yolo import class_names
from ..errors import RcnnError

ClassNumbers = dict[int | str, str]


def parse_class_numbers(text: str) -> ClassNumbers:
    """From `1=cat,2=dog`. A name without a number follows the one before, and the first is 0.

    A file of names, as YOLO has them, counts from 0 too.
    """
    if "=" not in text and "," not in text and Path(text).suffix:
        return {**class_names(Path(text))}
    numbers, number = {}, -1
    for entry in text.split(","):
        first, _, rest = entry.partition("=")
        stated = whole_number(first) if rest else None
        number, name = (number + 1, entry) if stated is None else (stated, rest)
        if number in numbers or not name.strip():
            raise RcnnError(f"--classes must give each number one name, as in 1=cat,2=dog: {text}")
        numbers[number] = name.strip()
    return numbers
