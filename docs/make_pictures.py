"""Make the manual's pictures: `python -m docs.make_pictures`.

All come from generated data but the README's, which needs `PATCHMILL_SAMPLE_DATA`.
"""

import inspect
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import draw, segmentation

from patchmill import commands
from patchmill import transforms as t
from patchmill.datasets import toy, volumes
from patchmill.plots import view_batch
from patchmill.transforms.camera.base import CameraStage
from tests.transforms.examples import EXAMPLES

DOCS = Path(__file__).parent
SIDE = 96
ORGANS = ["liver", "spleen", "kidney_left", "kidney_right", "stomach", "aorta", "pancreas"]
SECTIONS = {
    "Geometry": t.GeometricTransform,
    "Camera": CameraStage,
    "Intensity": t.IntensityTransform,
    "Mixing, targets and pipelines": t.Transform,
}
# Where the tests' example would be hard to see, or is sized for their batch.
CLEARER = [
    t.SpatialTransform((SIDE, SIDE), alpha=(500, 500), random_crop=False),
    t.SpatialTransform_2(
        (SIDE, SIDE), None, True, (0.13, 0.13), do_rotation=False, do_scale=False, random_crop=False
    ),
    t.GhostingTransform((3, 3), (1, 1)),
    t.GibbsRingingTransform((0.25, 0.25)),
    t.CenterCropTransform(56),
    t.RandomCropTransform(56),
    t.PadTransform((128, 128)),
    t.ToneZonesTransform([0.3, -0.2, 0.1]),
    t.OneOf([t.GaussianBlurTransform((3, 3)), t.GrayscaleTransform()]),
    t.ResizeTransform((56, 120)),
    t.Rot90Transform((1,), p_per_sample=1),
    t.ReorientTransform(1, 1),
    t.GaussianNoiseTransform((0.1, 0.1)),
    t.RicianNoiseTransform((0.1, 0.1)),
    t.SimulateLowResolutionTransform((0.25, 0.25)),
    t.CameraShakeTransform(9),
    t.BilateralDenoiseTransform(sigma_s=1.5, sigma_r=5),
    t.WaveletDenoiseTransform(sigma=0.07),
    t.ChromaticAberrationTransform(1.08),
    t.UnsharpMaskTransform(1.5),
    t.CutBlurTransform((0.6, 0.7), (6, 8)),
    t.CutNoiseTransform(scale=(0.2, 0.3)),
    t.GradationTransform(0.6),
    t.BoxMedianTransform((9, 9)),
    t.LaplacianSharpenTransform((1.5, 1.5)),
    t.BlankBoxesTransform((20, 40)),
    t.BrightnessSpotTransform((0.5, 0.5), sigma=(15, 25), centre=(0.2, 0.8), per_channel=False),
    t.GammaSpotTransform((3, 3), sigma=(15, 25), centre=(0.2, 0.8), per_channel=False),
    t.MisalignmentTransform(16),
    t.JpegTransform(1),
    t.BorderWeightTransform(sigma=12),
    t.HeatMapTransform(5),
    t.ConvertClassesToRegions({"both": (1, 2), "disc": (1,), "triangle": (2,)}),
    t.QuantiseTransform(2),
    t.AutoLevelTransform(cap=None),
    t.MedianBlurTransform((11, 11)),
    t.MixupTransform(20, ["class_targets"]),
    t.MissingSectionsTransform((3, 4)),
    t.Noise2VoidTransform(5, "normal_additive"),
    t.ConvertSegToBoundingBoxCoordinates(2, []),
    t.Compose([t.MirrorTransform(), t.AffineTransform(rotation=(30, 30)), t.GammaTransform()]),
]
# Where the result is not the image: its key, and how to read the picture.
RESULTS = {
    t.BinaryTargetsTransform: ("target", "the first channel of `target`"),
    t.BorderWeightTransform: ("weight", "`weight`"),
    t.ConvertClassesToRegions: ("region_masks", "both shapes, the disc and the triangle as RGB"),
    t.ConvertIdsToClasses: ("seg", "`seg`, with the disc as class 2 and the triangle as 1"),
    t.DownsampleSegForDSTransform: ("seg_scales", "the second of `seg_scales`"),
    t.BurstTargetsTransform: ("noise_map", "`noise_map`"),
    t.HeatMapTransform: ("heat_maps", "`heat_maps` of two points"),
    t.InstanceTargetsTransform: (
        "instance_targets",
        "foreground, contour and distance as RGB",
    ),
    t.IgnoreTinyMasksTransform: ("weight", "`weight`"),
    t.LossWeightTransform: ("weight", "`weight`"),
    t.ReduceFrameRateTransform: ("slow", "the result, with each row taken as a frame"),
}
ON_BINARY_MASKS = (t.BinaryTargetsTransform, t.IgnoreTinyMasksTransform)
# The step that gives a transform something to work on.
NOISE = t.GaussianNoiseTransform((0.08, 0.08))
BEFORE = {
    t.AutoLevelTransform: t.ExposureTransform((-1, -1)),
    t.BilateralDenoiseTransform: NOISE,
    t.BurstTargetsTransform: t.SensorNoiseTransform(),
    t.DemosaicTransform: t.MosaicTransform(),
    t.MedianDenoiseTransform: NOISE,
    t.PoissonNoiseTransform: t.QuantiseTransform(4),
    t.RepairPixelsTransform: t.SaltAndPepperTransform(0.02),
    t.WaveletDenoiseTransform: NOISE,
}


def scene() -> dict:
    """Two samples of a disc and a triangle on stripes. The second is the first flipped."""
    seg = np.zeros((SIDE, SIDE), np.uint8)
    seg[draw.disk((30, 34), 17)] = 1
    seg[draw.polygon([82, 82, 44], [42, 84, 78])] = 2
    colours = np.array([[0.2, 0.3, 0.45], [0.9, 0.6, 0.15], [0.3, 0.75, 0.6]])
    stripes = 1 + 0.25 * (np.arange(SIDE) % 12 < 4)
    image = ndimage.gaussian_filter(colours[seg] * stripes[:, None, None] * 0.85, (0.5, 0.5, 0))
    data, seg = np.moveaxis(image, -1, 0).astype(np.float32), seg[None]
    batch = {"data": np.stack([data, data[::-1, ::-1]]), "seg": np.stack([seg, seg[:, ::-1]])}
    weight = np.ones(batch["seg"].shape, np.float32)
    return batch | {"weight": weight, "kinds": {"weight": "weight"}, "class_targets": [[1, 2]] * 2}


def panel(batch: dict, key: str = "data") -> np.ndarray:
    """The first sample as RGB, with the outlines of its mask and its boxes."""
    values = batch[key][0].astype(float)
    values = values[:, 0] if values.ndim == 4 else values
    values = values if key == "data" else values / values.max()
    picture = np.moveaxis(values[:3] if len(values) >= 3 else values[[0, 0, 0]], 0, -1).clip(0, 1)
    if "seg" in batch and batch["seg"].shape[2:] == picture.shape[:2] and key == "data":
        picture[segmentation.find_boundaries(batch["seg"][0, 0] > 0.5, mode="inner")] = 1
    for y1, x1, y2, x2 in batch.get("bb_target", [[]])[0]:
        picture[[y1, y2 - 1], x1:x2] = picture[y1:y2, [x1, x2 - 1]] = (1, 0.2, 0.2)
    return picture


def before_and_after(transform: t.Transform) -> Image.Image:
    kind, before = type(transform), scene()
    if kind is t.BurstTargetsTransform:
        before = {
            "data": before["data"][:, :, None],
            "target": before["data"],
            "exposure": np.zeros(2),
        }
    if kind in ON_BINARY_MASKS:
        before["seg"] = np.minimum(before["seg"], 1)
    if kind is t.ConvertIdsToClasses:
        before |= {"seg_holds": "ids", "class_targets": [[2, 1]] * 2}
    if kind is t.HeatMapTransform:
        before["points"] = [np.array([[30, 34], [69, 68]])] * 2
    if isinstance(transform, SECTIONS["Camera"]):
        before.pop("seg", None)
    if kind in BEFORE:
        before = BEFORE[kind].run(before, 0)
    left, panels = panel(before), []
    for seed in range(6):
        after = transform.run(before, seed)
        if kind is t.DownsampleSegForDSTransform:
            after["seg_scales"] = after["seg_scales"][1]
        panels.append(panel(after, RESULTS[kind][0] if kind in RESULTS else "data"))
    right = max(panels, key=lambda p: np.abs(p - left).mean() if p.shape == left.shape else 1)
    pair = Image.new("RGB", (SIDE + 6 + right.shape[1], max(SIDE, len(right))), "white")
    for picture, x in ((left, 0), (right, SIDE + 6)):
        pair.paste(Image.fromarray(np.rint(255 * picture).astype(np.uint8)), (x, 0))
    return pair


def gallery() -> None:
    in_3d_first = [example for example, _ in sorted(EXAMPLES, key=lambda pair: -pair[1])]
    examples = {type(example).__name__: example for example in [*in_3d_first, *CLEARER]}

    def section(name: str) -> int:
        return [isinstance(examples[name], kind) for kind in SECTIONS.values()].index(True)

    lines = [
        "# Gallery\n",
        "Each transform in `patchmill.transforms`, before and after. Masks are outlined in white.",
        "Some effects are set stronger than by default. `python -m docs.make_pictures` writes this",
        "page.",
    ]
    for number, names in itertools.groupby(sorted(sorted(examples), key=section), section):
        lines += [f"\n## {[*SECTIONS][number]}\n", "| Before and after | Transform |", "|---|---|"]
        for name in names:
            path = f"pictures/gallery/{name}.png"
            before_and_after(examples[name]).save(DOCS / path, optimize=True)
            summary = " ".join(inspect.getdoc(examples[name]).split("\n\n")[0].split())
            if (kind := type(examples[name])) in RESULTS:
                summary += f"<br>*On the right: {RESULTS[kind][1]}.*"
            lines.append(f"| ![]({path}) | **`{name}`**<br>{summary} |")
    (DOCS / "gallery.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def toy_batch() -> None:
    with tempfile.TemporaryDirectory() as folder:
        toy.prepare(folder, n_train=20, n_test=0)
        tasks = ("class", "regression")
        cf = toy.Config(data_dir=folder, dim=2, batch_size=6, p_fg=1, prediction_tasks=tasks)
        path = DOCS / "pictures/batch.png"
        view_batch(toy.get_train_generators(cf)["train"].batch(0), out=path)
        Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path)


def organs(sample_data: Path) -> None:
    """What `patchmill preview` shows of slices of TotalSegmentator's sample."""
    with tempfile.TemporaryDirectory() as folder:
        store, picture = Path(folder, "store"), Path(folder, "preview.png")
        volumes.prepare(sample_data / "totalsegmentator", None, store, classes=ORGANS)
        settings = Path(folder, "settings.toml")
        settings.write_text('dim = 2\nbatch_size = 5\nda_kwargs.border_mode_data = "nearest"\n')
        commands.preview("volumes", store, settings, picture, stages=False, options={})
        with_palette = Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        with_palette.save(DOCS / "pictures/organs.png", optimize=True)


if __name__ == "__main__":
    (DOCS / "pictures/gallery").mkdir(parents=True, exist_ok=True)
    gallery()
    toy_batch()
    if sample_data := os.environ.get("PATCHMILL_SAMPLE_DATA"):
        organs(Path(sample_data))
