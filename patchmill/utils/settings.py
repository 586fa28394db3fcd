"""Checked types for the settings of transforms and data sets."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, ValidationError

MAX_PATCH_VOXELS = 2**30


def _check_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("a range is (low, high), so swap the two")
    return bounds


def _check_voxels(size: tuple[int, ...]) -> tuple[int, ...]:
    if np.prod(size, dtype=float) > MAX_PATCH_VOXELS:
        raise ValueError(f"a patch may hold {MAX_PATCH_VOXELS:,} voxels at most")
    return size


def _check_distinct(axes: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(axes)) < len(axes):
        raise ValueError("name each axis once")
    return axes


Plain = BeforeValidator(lambda v: v.tolist() if isinstance(v, np.ndarray | np.generic) else v)
Ordered = AfterValidator(_check_order)

Probability = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[FiniteFloat, Field(gt=0)]
NonNegative = Annotated[FiniteFloat, Field(ge=0)]
Range = Annotated[tuple[FiniteFloat, FiniteFloat], Ordered, Plain]
PositiveRange = Annotated[tuple[Positive, Positive], Ordered, Plain]
NonNegativeRange = Annotated[tuple[NonNegative, NonNegative], Ordered, Plain]
CountRange = Annotated[tuple[Count, Count], Ordered, Plain]
Share = Annotated[float, Field(gt=0, le=1)]
ShareRange = Annotated[tuple[Share, Share], Ordered, Plain]
Size = Annotated[
    tuple[Count, ...], Field(min_length=2, max_length=3), AfterValidator(_check_voxels), Plain
]
Axis = Annotated[int, Field(ge=0, le=2)]
Axes = Annotated[tuple[Axis, ...], AfterValidator(_check_distinct), Plain]
Plane = Annotated[Axes, Field(min_length=2, max_length=2)]


def explain(error: ValidationError, values: Mapping[str, Any], name: str = "") -> str:
    """Put a validation error in one line that names each setting and its value.

    With a `name`, the error is about that one setting of `values`.
    """
    findings: dict[str, dict[str, None]] = {}
    for problem in error.errors():
        if problem["type"] == "default_factory_not_called":
            continue
        setting = name or str(next(iter(problem["loc"]), ""))
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if problem["type"] == "extra_forbidden":
            message = "there is no such setting"
        if setting in values:
            setting += f"={values[setting]!r}"
        findings.setdefault(setting, {})[message] = None
    lines = []
    for setting, messages in findings.items():
        reasons = ", or ".join(messages)
        lines.append(f"{setting}: {reasons}" if setting else reasons)
    return "; ".join(lines)


def per_axis(value: Any, dim: int, name: str) -> tuple[Any, ...]:
    """Repeat a single value for each spatial axis, or check that there is one for each."""
    values = tuple(value) if isinstance(value, Iterable) else (value,) * dim
    if len(values) != dim:
        raise ValueError(f"{name}={values} has {len(values)} entries for {dim} spatial axes")
    return values
