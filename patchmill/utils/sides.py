"""Classes that lie on one side of the body."""

import re
from collections.abc import Mapping

_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]+")


def partners(class_names: Mapping[int, str]) -> tuple[tuple[int, int], ...]:
    """The pairs of classes whose names differ only in their side.

    >>> partners({1: "Kidney_L", 2: "liver", 3: "kidney R", 4: "LeftLung", 5: "right lung"})
    ((1, 3), (4, 5))
    """
    labels = {tuple(map(str.lower, _WORD.findall(name))): n for n, name in class_names.items()}
    pairs = []
    for words, label in labels.items():
        partner = labels.get(tuple(_OTHER_SIDE.get(word, word) for word in words), label)
        if label < partner:
            pairs.append((label, partner))
    return tuple(pairs)
