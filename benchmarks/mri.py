"""MR artefacts on a 128³ patch, against TorchIO and MONAI."""

import monai.transforms
import numpy as np
import torch
import torchio

from benchmarks.harness import Race, correlation, phantom, take_turns
from patchmill import transforms as t

SHAPE = (128, 128, 128)
# The peers work along all three axes, so we do too.
AXES = (0, 1, 2)


def mri():
    image = phantom(SHAPE)[0][None] + 1
    tensor = torch.from_numpy(image)
    contests = {
        "ghosting": (t.GhostingTransform(axes=AXES), {"TorchIO": torchio.RandomGhosting()}),
        "a spike": (
            t.SpikeTransform(axes=AXES),
            {
                "TorchIO": torchio.RandomSpike(intensity=(0.1, 0.5)),
                "MONAI": monai.transforms.RandKSpaceSpikeNoise(1, (12, 13)),
            },
        ),
        "Gibbs ringing, which TorchIO lacks": (
            t.GibbsRingingTransform(axes=AXES),
            {"MONAI": monai.transforms.RandGibbsNoise(1, (0.5, 0.8))},
        ),
        "two movements": (
            t.MotionArtefactTransform(axes=AXES),
            {"TorchIO": torchio.RandomMotion()},
        ),
    }
    for work, (step, theirs) in contests.items():

        def ours(step=step):
            return step(data=image[None])["data"]

        peers = {name: lambda peer=peer: peer(tensor) for name, peer in theirs.items()}
        for run in (ours, *peers.values()):
            result = np.asarray(run()).reshape(image.shape)
            assert np.abs(result - image).max() > 1e-3
            assert correlation(result, image) > 0.4
        yield Race("MR", f"128³, {work}", *take_turns(ours, peers, least_calls=3), 3, 6)
