"""What the names of files and classes say."""

import re
import unicodedata

_IMAGE_WORDS = "images?|imaging|img|volume|scan"
# The first three are the Cell Tracking Challenge's and Cellpose's.
_MASK_WORDS = "man_seg|man_track|cp_masks|labels?|masks?|segmentations?|seg|gt|roi"


def _role(words: str) -> re.Pattern[str]:
    ending = rf"([-_ .]({words}))"
    return re.compile(rf"^({words})({ending}*$|[-_ ]|(?=\d))|{ending}+$", re.IGNORECASE)


_MASK_ROLE = _role(_MASK_WORDS)
_ANY_ROLE = _role(f"{_IMAGE_WORDS}|{_MASK_WORDS}")
_MODALITY = re.compile(
    r"000\d|t[12](w|c|n|f|ce|gd)?|flair|pd|dwi|adc|hbv|swi|ct|ctres|cta|mri?|pe?t|suv"
)
_TIME_POINT = re.compile(r"^t(?=\d{3,}$)")


def is_mask_name(name: str) -> bool:
    """Whether a name without extension starts or ends with a word such as `mask` or `label`."""
    return bool(_MASK_ROLE.search(name))


def is_modality(name: str) -> bool:
    """Whether a name is a usual one for a channel, such as `ct`, `t1ce` or nnU-Net's `0001`."""
    return bool(_MODALITY.fullmatch(name.casefold()))


def without_role(name: str) -> str:
    """`a_img` and `mask_a` both give `a`."""
    return _ANY_ROLE.sub("", name)


def common_part(name: str) -> str:
    """What an image's and its mask's names share.

    >>> common_part("a_img"), common_part("A_mask"), common_part("t007"), common_part("man_seg007")
    ('a', 'a', '007', '007')
    """
    return _TIME_POINT.sub("", without_role(unicodedata.normalize("NFC", name)).casefold())


def without_image_suffix(name: str) -> str:
    """`a_image` gives `a`."""
    return re.sub(rf"(?i)[-_ .]({_IMAGE_WORDS})$", "", name)


def class_key(name: str) -> str:
    """What the spellings of one class share. A sign at the end counts, as in `HER2-`.

    >>> class_key("Lung_L") == class_key("lung l") == class_key("LUNG-L")
    True
    """
    plain = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r"(?<=[^\s_.-])[\s_.-]+(?=[^\s_.-])", " ", plain)


def natural_order(name: str) -> list[str | int]:
    """A sorting key under which frame 2 comes before frame 10."""
    return [int(part) if part.isdecimal() else part.casefold() for part in re.split(r"(\d+)", name)]
