"""Every public name explains itself in `help()`, from which the reference is made."""

import doctest
import importlib
import inspect
import pydoc
import subprocess
import sys
from dataclasses import dataclass

import cloudpickle
import pytest

from docs.public_api import MODULES, public_names
from patchmill import transforms
from patchmill.datasets import volumes
from patchmill.transforms.base import Transform
from patchmill.utils.config import Settings
from patchmill.utils.docstrings import entries
from patchmill.utils.settings import Probability

# pytest does not collect the examples of these modules, which take seconds to import.
EXTRAS = {
    "loaders.pytorch": "torch",
    "integrations.lightning": "lightning",
    "integrations.nnunet": "nnunetv2",
}


def import_public(name):
    if name in EXTRAS:
        pytest.importorskip(EXTRAS[name])
    return importlib.import_module(f"patchmill.{name}")


def arguments_of(public):
    is_constructed = not inspect.isclass(public) or not getattr(public, "_is_protocol", False)
    try:
        names = list(inspect.signature(public).parameters) if is_constructed else []
    except ValueError:  # an exception has no signature
        return []
    return [name for name in names if name not in ("self", "cls")]


def methods_of(public):
    members = inspect.getmembers(public, inspect.isfunction) if inspect.isclass(public) else []
    return {
        name: method
        for name, method in members
        if not name.startswith("_") and method.__module__.startswith("patchmill")
    }


def is_derived(public, name):
    return repr(inspect.signature(public).parameters[name].default) == "DERIVED"


def gaps_in_arguments(public):
    arguments = arguments_of(public)
    described = entries(public.__doc__, "Attributes") | entries(public.__doc__)
    for name in arguments:
        if described.get(name):
            if is_derived(public, name) and "default" not in described[name]:
                yield f"the setting {name} needs a word on its default"
            continue
        if inspect.isclass(public) and issubclass(public, Settings):
            yield f"the setting {name} needs a string under its field, with its meaning and unit"
        elif inspect.isclass(public) and issubclass(public, Transform):
            yield (
                f"{name} needs an entry under Parameters, or under a base class's Parameters or "
                "Other Parameters if several transforms share it"
            )
        else:
            yield f"{name} needs an entry under Parameters"
    as_written = vars(public)["__doc__"] if inspect.isclass(public) else public.__doc__
    for name in entries(as_written).keys() - {*arguments}:
        yield f"the entry {name} names no argument"


def gaps_in_summaries(public):
    # `dataclass` and `NamedTuple` fill in a missing docstring with the signature.
    if not public.__doc__ or public.__doc__.startswith((f"{public.__name__}(", "Parameters\n")):
        yield "it needs a docstring"
    for name, method in methods_of(public).items():
        if not has_docstring(public, name):
            yield f"the method {name} needs a docstring"
        elif entries(method.__doc__):
            yield from (f"in {name}, {gap}" for gap in gaps_in_arguments(method))


def has_docstring(cls, name):
    return any(getattr(base, name).__doc__ for base in cls.__mro__ if hasattr(base, name))


def gaps_in(public):
    yield from gaps_in_summaries(public)
    yield from gaps_in_arguments(public)
    examples = doctest.DocTestParser().get_examples(public.__doc__ or "")
    if not any(example.want and doctest.SKIP not in example.options for example in examples):
        yield "it needs an example that runs as a doctest, and shows a result"


def each_module():
    slow = pytest.mark.thorough
    return [pytest.param(name, marks=slow if name in EXTRAS else ()) for name in MODULES]


@pytest.mark.parametrize("name", each_module())
def test_public_names_are_documented(name):
    gaps = []
    for public in public_names(import_public(name)).values():
        gaps += [f"{public.__module__}.{public.__name__}: {gap}" for gap in gaps_in(public)]
    assert not gaps, "\n".join(gaps)


@pytest.mark.thorough
@pytest.mark.parametrize("name", EXTRAS)
def test_examples_that_need_an_extra_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctest.testmod(import_public(name)).failed == 0


def test_the_check_finds_each_kind_of_gap():
    @dataclass(repr=False)
    class Dim(transforms.GaussianNoiseTransform):
        """Dim the image.

        Parameters
        ----------
        strenght
            A factor.

        Examples
        --------
        >>> Dim()  # doctest: +SKIP
        Dim()
        """

        strength: float = 1

    class Config(Settings):
        depth: int = 1

    assert [gap.split(" needs")[0] for gap in gaps_in(Dim) if "noise_variance" not in gap] == [
        "strength",
        "the entry strenght names no argument",
        "it",
    ]
    assert [gap.split(" needs")[0] for gap in gaps_in(Config)] == ["it", "the setting depth", "it"]


@pytest.mark.parametrize("name", each_module())
def test_help_hides_the_checks_on_arguments(name):
    for public in public_names(import_public(name)).values():
        if inspect.isclass(public) and issubclass(public, Transform | Settings):
            shown = f"{inspect.signature(public)} {inspect.signature(public.__init__)}"
            assert "Annotated" not in shown + public.__doc__
            assert "FieldInfo" not in shown + public.__doc__


def test_help_gives_types_defaults_and_shared_entries():
    text = pydoc.plain(pydoc.render_doc(transforms.SpatialTransform))
    assert "SpatialTransform(patch_size, patch_center_dist_from_border=30, " in text
    assert "scale : tuple[float, float], default (0.75, 1.25)" in text
    assert "For do_elastic_deform, do_rotation, do_scale:" in text
    assert "The key of the images in the batch." in text
    assert max(map(len, text.splitlines())) < 1000


def test_a_users_transform_is_documented_and_still_checked():
    @dataclass(repr=False)
    class Undocumented(Transform):
        p_per_sample: Probability = 1

        def process(self, draft, seed):
            pass

    for kind in (Undocumented, cloudpickle.loads(cloudpickle.dumps(Undocumented))):
        assert str(inspect.signature(kind)) == "(p_per_sample=1)"
        assert "probability" in entries(kind.__doc__)["p_per_sample"]
        with pytest.raises(ValueError, match="p_per_sample=2"):
            kind(2)


def test_settings_keep_their_signature_and_inherit_descriptions():
    class Base(Settings):
        """Settings of a test."""

        depth: Probability = 1
        """How deep, in mm."""

    class Config(Base):
        depth: Probability = 0.5

    for _ in range(2):
        assert str(inspect.signature(Config)) == "(*, depth=0.5)"
        assert "depth : float, default 0.5\n    How deep, in mm." in Config.__doc__
        assert Config().depth == 0.5
    assert "n_workers=DERIVED" in str(inspect.signature(volumes.Config))


@pytest.mark.thorough
def test_settings_can_be_defined_without_a_source_file():
    script = (
        "from patchmill.datasets import volumes\n"
        "class Mine(volumes.Config):\n"
        "    depth: int = 3\n"
        "    'How deep.'\n"
        "print(Mine(data_dir='.').depth, 'depth : int, default 3' in Mine.__doc__)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["3", "True"]
