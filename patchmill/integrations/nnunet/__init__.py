"""Train nnU-Net on patchmill's loaders. It needs the `nnunet` extra."""

from patchmill.integrations.nnunet.versions import check_versions

try:
    from patchmill.integrations.nnunet.trainer import accelerate
except ImportError:
    check_versions()
    raise

__all__ = ["accelerate"]
