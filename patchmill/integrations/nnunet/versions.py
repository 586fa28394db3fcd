"""The releases of nnU-Net and of its transforms whose behaviour the translation reproduces."""

from importlib import metadata

from packaging.requirements import Requirement

from patchmill.utils.errors import InputError, import_extra

REQUIREMENTS = ("nnunetv2>=2.8.1,<2.9", "batchgeneratorsv2>=0.3.6,<0.4")


def check_versions() -> None:
    """Refuse releases that may sample or augment in another way."""
    for requirement in map(Requirement, REQUIREMENTS):
        import_extra(requirement.name, "nnunet")
        installed = metadata.version(requirement.name)
        if not requirement.specifier.contains(installed, prereleases=True):
            raise InputError(
                f"{requirement.name} {installed} is installed, and patchmill cannot vouch for its "
                f'batches: run pip install "{requirement}", or train with nnUNetv2_train'
            )
