"""Pair the files of images and masks by their names."""

import re

_IMAGE_WORDS, _MASK_WORDS = "image|img|volume|scan", "labels?|masks?|segmentation|seg|gt|roi"


def _role(words: str) -> re.Pattern[str]:
    return re.compile(rf"^({words})([-_ ]|(?=\d))|[-_ .]({words})$", re.IGNORECASE)


_MASK_ROLE, _ANY_ROLE = _role(_MASK_WORDS), _role(f"{_IMAGE_WORDS}|{_MASK_WORDS}")


def is_mask_name(name: str) -> bool:
    """Whether a name without extension starts or ends with a word such as `mask` or `label`."""
    return bool(_MASK_ROLE.search(name))


def common_part(name: str) -> str:
    """What an image's and its mask's names share: `a_img` and `A_mask` both give `a`."""
    return _ANY_ROLE.sub("", name).casefold()


def without_image_suffix(name: str) -> str:
    """`a_image` gives `a`."""
    return re.sub(rf"(?i)[-_ .]({_IMAGE_WORDS})$", "", name)


def natural_order(name: str) -> list[str | int]:
    """A sorting key under which frame 2 comes before frame 10."""
    return [int(part) if part.isdecimal() else part.casefold() for part in re.split(r"(\d+)", name)]
