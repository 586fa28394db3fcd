"""Look inside the camera."""

from matplotlib.figure import Figure

from patchmill.datasets import previews
from patchmill.datasets.burst.loaders import BatchGenerator
from patchmill.loaders import SingleThreadedAugmenter
from patchmill.plots import view_frames
from patchmill.transforms import Compose
from patchmill.transforms.base import step_name
from patchmill.utils.colours import to_srgb
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import Seed


def view_example(generator: BatchGenerator, stages: bool = False) -> Figure:
    """Each burst of the first batch beside its target, or the first burst after each stage.

    Parameters
    ----------
    generator
        The source of the bursts.
    stages
        Show the camera stage by stage.

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> from patchmill.datasets.burst import Config, Dataset
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Image.new("RGB", (32, 32)).save(f"{folder}/photo.png")
    ...     cf = Config(data_dir=folder, patch_size=16, down_sample=1, big_jitter=2, batch_size=1)
    ...     figure = view_example(BatchGenerator(cf, Dataset(cf)))
    >>> type(figure).__name__
    'Figure'
    """
    if not stages:
        return previews.view_example(generator)
    steps, rows = generator.cf.pipeline(True).transforms, []
    for count in range(len(steps) + 1):
        batch = SingleThreadedAugmenter(generator, Compose(steps[:count])).batch(0)
        name = step_name(steps[count - 1]).removesuffix("Transform") if count else "clean"
        rows.append((name, to_srgb(batch["data"][0, :, :4])))
    return view_frames(rows)


def explain(generator: BatchGenerator) -> str:
    """The stages as resolved, their parameters for the first burst, and how long it took.

    Parameters
    ----------
    generator
        The source of the bursts.

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> from patchmill.datasets.burst import Config, Dataset
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Image.new("RGB", (32, 32)).save(f"{folder}/photo.png")
    ...     cf = Config(data_dir=folder, patch_size=16, down_sample=1, big_jitter=2, batch_size=1)
    ...     "SensorNoiseTransform" in explain(BatchGenerator(cf, Dataset(cf)))
    True
    """
    pipeline = Compose(generator.cf.pipeline(True).transforms, record=True)
    # The first run loads kernels.
    for _ in range(2):
        draft = generator.make(0, Shard(), Seed.of(generator.seed), pipeline)
    steps = zip(pipeline.transforms, draft.batch["record"].steps, strict=True)
    return "\n".join(
        f"{1000 * draft.stopwatch.seconds[sampled.step]:8.1f} ms  {step!r}: {sampled.parameters[0]}"
        for step, sampled in steps
    )
