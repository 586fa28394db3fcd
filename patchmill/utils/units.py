"""The units of targets that are sizes, and so change with the scale of a patch."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

NO_SIZE = "none"

_UNIT = re.compile(r"(?P<base>nm|um|µm|mm|cm|m|px)\^?(?P<power>[23²³]?)")
_POWERS = {"": 1, "2": 2, "²": 2, "3": 3, "³": 3}
_OTHER_NAMES = {"length": "mm", "area": "mm2", "volume": "mm3", "ml": "cm3", "cc": "cm3"}
_SIZE_WORDS = {"diameter", "radius", "length", "width", "height", "size", "area", "volume"}


class Unit(NamedTuple):
    """The power of length in a unit, and whether it counts voxels and not the world's lengths."""

    power: int
    counts_voxels: bool = False


def parse_unit(name: str) -> Unit:
    """What a unit's name says about scaling.

    >>> parse_unit("ml").power, parse_unit("px2").counts_voxels, parse_unit("none").power
    (3, True, 0)
    """
    if name == NO_SIZE:
        return Unit(0)
    found = _UNIT.fullmatch(_OTHER_NAMES.get(name.lower(), name.lower()))
    if found is None:
        raise ValueError(
            f"{name!r} is no known unit: use one such as mm, um2 or ml; px, px2 or px3 for what "
            f"counts voxels; or {NO_SIZE!r} for what is no size"
        )
    return Unit(_POWERS[found["power"]], found["base"] == "px")


def unit_in_name(column: str) -> str | None:
    """The unit that a name states, if it ends in a word for size and a unit.

    >>> unit_in_name("diameter_mm"), unit_in_name("Volume (ml)"), unit_in_name("psa_ng_ml")
    ('mm', 'ml', None)
    """
    *_, size, unit = ["", "", *re.findall(r"[^\W_]+", column.lower())]
    is_unit = unit in ("ml", "cc") or _UNIT.fullmatch(unit)
    return unit if size in _SIZE_WORDS and is_unit else None


def _checked(name: str) -> str:
    parse_unit(name)
    return name


UnitName = Annotated[str, AfterValidator(_checked)]
