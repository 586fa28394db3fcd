"""The names of spatial axes, such as "yxz", "zyx", "tyx" or "yx", which batches carry as `axes`."""

from patchmill.utils.errors import InputError


def check_axes(axes: object, dim: int) -> str:
    """Return `axes` if it names `dim` axes: y and x, and for a third z or t."""
    allowed = [["x", "y"]] if dim == 2 else [["x", "y", "z"], ["t", "x", "y"]]
    if not isinstance(axes, str) or sorted(axes) not in allowed:
        example = "'yx'" if dim == 2 else "'zyx', 'yxz' or 'tyx'"
        raise InputError(f"axes={axes!r} must name {dim} spatial axes, as {example} does")
    return axes


def plane_axes(axes: str | None, dim: int) -> tuple[int, int]:
    """Which spatial axes are y and x. Without names, they are the last two.

    >>> plane_axes("yxz", 3), plane_axes(None, 3)
    ((0, 1), (1, 2))
    """
    if axes is None:
        return dim - 2, dim - 1
    return check_axes(axes, dim).index("y"), axes.index("x")


def slice_axis(axes: str | None) -> int:
    """Which of three spatial axes counts slices or frames."""
    (other,) = {0, 1, 2} - {*plane_axes(axes, 3)}
    return other
