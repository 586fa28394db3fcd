"""What holds for every data set."""

import itertools
import json
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from patchmill import cli
from patchmill import transforms as t
from patchmill.loaders import Case, Collection, MultiThreadedAugmenter, PatchLoader
from patchmill.utils.errors import InputError
from tests.samples import SETUPS, configure, write_inputs
from tests.support import assert_same

SEVEN = ["toy", "volumes", "lidc", "microscopy", "salt", "video", "burst"]
WITH_FOLDS = [setup for setup in SETUPS if setup != "video"]
NORMALISED = ["toy", "volumes", "lidc", "microscopy", "salt"]
AXES = {
    **dict.fromkeys(["toy", "volumes", "lidc"], "yxz"),
    **dict.fromkeys(["video", "burst"], "tyx"),
    "stacks": "zyx",
}
# Which cases belong together, and how a user says so where the data do not.
GROUPS = {
    "lidc": (lambda pid: pid[:2], {}),
    "volumes": (lambda pid: int(pid[-1]) > 4, None),
    "microscopy": (lambda pid: pid[:2], {"group_pattern": r"(m\d)_t"}),
    "salt": (lambda pid: pid[:2], {"group_pattern": r"m\d"}),
    "toy": (lambda pid: int(pid[-1]) > 4, None),
    "burst": (lambda pid: int(pid[0]) > 2, None),
}


def generators_of(setup, root, **changes):
    module, cf = configure(setup, root, **changes)
    return module.get_train_generators(cf)


def take(stream, count):
    """Batches across the ends of passes."""
    return list(itertools.islice(itertools.chain.from_iterable(itertools.repeat(stream)), count))


def pids_of(generators, name):
    loader = getattr(generators[name], "generator", generators[name])
    return loader.dataset.pids


@pytest.mark.thorough
@pytest.mark.parametrize("setup", SETUPS)
def test_batches_are_the_same_for_any_number_of_workers(setup, inputs):
    expected = take(generators_of(setup, inputs)["train"], 5)
    assert not np.array_equal(expected[0]["data"], expected[1]["data"])
    for workers in (1, 3):
        with generators_of(setup, inputs, n_workers=workers)["train"] as stream:
            assert_same(take(stream, 5), expected)


@pytest.mark.parametrize("setup", SEVEN)
def test_loaders_can_be_sent_to_other_processes(setup, inputs):
    stream = generators_of(setup, inputs)["train"]
    loader = pickle.loads(pickle.dumps(stream.generator))
    assert isinstance(loader, PatchLoader)
    assert_same(MultiThreadedAugmenter(loader, loader.pipeline(), 0).batch(1), stream.batch(1))


@pytest.mark.parametrize("setup", SETUPS)
def test_a_stream_resumes_exactly_on_a_copy_of_its_data(setup, inputs, tmp_path):
    stream = generators_of(setup, inputs)["train"]
    take(stream, 2)
    state = json.loads(json.dumps(stream.state_dict()))
    folder = SETUPS[setup][1]
    shutil.copytree(inputs / folder, tmp_path / folder, copy_function=shutil.copy)
    with generators_of(setup, tmp_path, n_workers=2)["train"] as resumed:
        resumed.load_state_dict(state)
        assert_same(take(resumed, 4), [stream.batch(position) for position in range(2, 6)])


@pytest.fixture(scope="module")
def other_pixels(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("other"), seed=1)


@pytest.mark.parametrize("setup", SETUPS)
def test_a_state_is_refused_for_other_pixels_or_settings(setup, inputs, other_pixels):
    state = generators_of(setup, inputs)["train"].state_dict()
    with pytest.raises(InputError, match="saved with other data:"):
        generators_of(setup, other_pixels)["train"].load_state_dict(state)
    with pytest.raises(InputError, match="other loader settings"):
        generators_of(setup, inputs, batch_size=5)["train"].load_state_dict(state)


@pytest.mark.parametrize("changed", ["images/m4_t1.bmp", "masks/m4_t1.png"])
@pytest.mark.parametrize("setup", ["microscopy", "salt"])
def test_one_changed_pixel_is_noticed(setup, changed, inputs, tmp_path):
    shutil.copytree(inputs / "pictures", tmp_path / "pictures")
    state = generators_of(setup, tmp_path, fold=0)["train"].state_dict()
    with Image.open(path := tmp_path / "pictures" / changed) as picture:
        values = np.array(picture)
    values[29, 35] = 255
    Image.fromarray(values).save(path)
    with pytest.raises(InputError, match="other data"):
        generators_of(setup, tmp_path, fold=0)["train"].load_state_dict(state)


@pytest.mark.filterwarnings("ignore:these scans")
@pytest.mark.parametrize("test_part", [False, True])
@pytest.mark.parametrize("setup", WITH_FOLDS)
def test_each_case_validates_in_one_fold_and_never_trains_there(setup, inputs, test_part):
    settings = {"n_cv_splits": 3, "test_part": test_part, "held_out_test_set": False, "fold": 0}
    module, cf = configure(setup, inputs, **settings)
    everything, validated = set(module.Dataset(cf)), []
    for fold in range(3):
        generators = module.get_train_generators(cf.replace(fold=fold))
        train, val = (set(pids_of(generators, name)) for name in ("train", "val_patient"))
        test = set(pids_of(module.get_test_generator(cf.replace(fold=fold)), "test"))
        assert train | val | test == everything
        assert not train & (val | test)
        assert not val & test if test_part else val == test
        assert {pid for batch in take(generators["train"], 3) for pid in batch["pid"]} <= train
        validated += val
    assert sorted(validated) == sorted(everything)


@pytest.mark.filterwarnings("ignore:these scans")
@pytest.mark.parametrize("setup", GROUPS)
def test_no_fold_divides_a_group(setup, inputs, tmp_path):
    group_of, settings = GROUPS[setup]
    if settings is None:
        module, cf = configure(setup, inputs)
        rows = [f"{pid};{group_of(pid)}\n" for pid in module.Dataset(cf)]
        (tmp_path / "groups.csv").write_text("File;Group\n" + "".join(rows))
        settings = {"group_table": tmp_path / "groups.csv"}
    for seed, fold in itertools.product(range(3), range(2)):
        changes = {"n_cv_splits": 2, "test_part": False, "fold": fold, "seed": seed}
        generators = generators_of(setup, inputs, **changes, **settings)
        train, val = ({*map(group_of, pids_of(generators, n))} for n in ("train", "val_patient"))
        assert train
        assert val
        assert not train & val


@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.parametrize("setup", WITH_FOLDS)
def test_a_validation_pass_holds_each_item_once(setup, inputs, world_size):
    generators = generators_of(setup, inputs, fold=0, n_cv_splits=3, batch_size=3)
    stream, patients = generators["val_sampling"], generators["val_patient"]
    assert generators["n_val"] == len(list(stream))
    assert_same(list(stream), list(stream))
    counts = Counter()
    for rank in range(world_size):
        share = MultiThreadedAugmenter(stream.generator, None, 0, shard=(rank, world_size))
        counts.update(pid for batch in share for pid in batch["pid"])
    # 30 × 36 pixels make six tiles of 16², and 6 × 20 × 24 voxels eight of 4 × 16².
    tiles = {"microscopy": 6, "weighted": 6, "stacks": 8}.get(setup, 1)
    assert counts == dict.fromkeys(patients.pids, tiles)
    assert [batch["pid"][0] for batch in patients] == patients.pids


@pytest.mark.parametrize("setup", SETUPS)
def test_batches_and_cases_name_their_axes(setup, inputs):
    module, cf = configure(setup, inputs)
    dataset, expected = module.Dataset(cf), AXES.get(setup, "yx")
    case = next(iter(dataset.values()))
    assert isinstance(dataset, Collection)
    assert isinstance(case, Case)
    generators = module.get_train_generators(cf)
    for name in {"train", "val_sampling"} & generators.keys():
        batch = next(generators[name])
        assert (batch["axes"], batch["data"].ndim) == (expected, 2 + len(expected))
        assert batch["data"].dtype == np.float32
    whole = next(module.PatientBatchIterator(cf, dataset))
    assert whole["axes"] == expected
    if setup == "burst":
        assert whole["patient_data"].shape == (1, 3, cf.burst_length, *case.shape)
        return
    assert whole["patient_axes"] == case.axes
    assert_same(whole["patient_data"][0], case["data"])


@pytest.mark.parametrize("setup", ["volumes", "stacks"])
def test_an_in_plane_blur_stays_within_slices(setup, inputs):
    plain = generators_of(setup, inputs, augmentation=t.Compose([]), **_no_own_steps(setup))
    blur = t.MedianBlurTransform((3, 3))
    blurred = generators_of(setup, inputs, augmentation=blur, **_no_own_steps(setup))
    before, after = next(plain["train"]), next(blurred["train"])
    axis = before["axes"].index("z") + 2
    for original, result in zip(*(np.moveaxis(b["data"], axis, 0) for b in (before, after))):
        np.testing.assert_array_equal(result, blur.run({"data": original}, 0)["data"])


def _no_own_steps(setup):
    return dict.fromkeys(
        {"hflip", "zflip", "rand_rot", "gamma_contrast"} & {*SETUPS[setup][2]}, False
    )


@pytest.mark.parametrize("setup", SEVEN)
def test_augmentation_replaces_the_data_sets_own(setup, inputs, tmp_path):
    module, cf = configure(setup, inputs, **_no_own_steps(setup))
    x = AXES.get(setup, "yx").index("x")
    t.save_pipeline(t.MirrorTransform((x,), p_per_axis=1), tmp_path / "flip.toml")
    plain, flipped = (
        next(module.get_train_generators(cf.replace(augmentation=steps))["train"])
        for steps in (t.Compose([]), tmp_path / "flip.toml")
    )
    if setup == "burst":
        # The camera follows, and crops by the same phase from a target that is flipped.
        for target, mirrored in zip(plain["target"], flipped["target"][..., ::-1], strict=True):
            shifted = [np.roll(mirrored, shift, -1) for shift in (-2, 0, 2)]
            assert any(np.allclose(target[..., 2:-2], each[..., 2:-2]) for each in shifted)
        return
    for key in {"data", "seg", "target"} & plain.keys():
        np.testing.assert_allclose(flipped[key], np.flip(plain[key], x + 2), atol=1e-6)
    unaugmented = next(module.get_train_generators(cf.replace(do_aug=False))["train"])
    assert_same(plain["data"], unaugmented["data"])


@pytest.mark.parametrize("setup", SEVEN)
def test_an_augmentation_may_not_change_the_size(setup, inputs):
    generators = generators_of(
        setup, inputs, augmentation=t.CenterCropTransform(2), **_no_own_steps(setup)
    )
    with pytest.raises(InputError, match=r"augmentation gives samples of size \(2, 2"):
        next(generators["train"])


@pytest.mark.parametrize(
    ("setup", "own"),
    [("toy", {"da_kwargs": {"mirror": False}}), ("salt", {"zoom_range": 0.1}), ("microscopy", {})],
)
def test_augmentation_contradicts_settings_that_it_would_ignore(setup, own, inputs):
    with pytest.raises(InputError, match="augmentation replaces"):
        configure(setup, inputs, augmentation=t.Compose([]), **own)


@pytest.mark.parametrize(
    ("setup", "size", "key"),
    [
        *((setup, (12, 10), "data") for setup in NORMALISED),
        ("video", (4, 6, 6), "target"),
        ("burst", (12, 12), "target"),
    ],
)
def test_patch_size_is_the_size_of_a_patch(setup, size, key, inputs):
    module, cf = configure(setup, inputs)
    assert (
        next(module.get_train_generators(cf.replace(patch_size=size))["train"])[key].shape[2:]
        == size
    )


@pytest.mark.parametrize(
    ("settings", "formula"),
    [
        ({"normalisation": "zscore"}, lambda x, _: (x - x.mean()) / x.std()),
        (
            {"normalisation": "window", "window": (0.5, 20)},
            lambda x, _: (x.clip(0.5, 20) - 0.5) / 19.5,
        ),
        (
            {"normalisation": "zscore", "application_mode": "dataset"},
            lambda x, training: (x - training.mean()) / training.std(),
        ),
    ],
)
@pytest.mark.parametrize("setup", NORMALISED)
def test_normalisation_means_the_same_everywhere(setup, settings, formula, inputs):
    module, cf = configure(setup, inputs, normalisation="none")
    stored = module.Dataset(cf)
    generators = module.get_train_generators(cf.replace(**settings))
    training = np.array([stored[pid]["data"] for pid in pids_of(generators, "train")], float)
    batch = next(generators["val_patient"])
    expected = formula(stored[batch["pid"][0]]["data"].astype(float), training)
    np.testing.assert_allclose(batch["patient_data"][0], expected, atol=1e-4)


@pytest.mark.parametrize("setup", SEVEN)
def test_the_preview_command_draws_a_batch(setup, inputs, tmp_path):
    name, folder, settings = SETUPS[setup]
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    (tmp_path / "settings.toml").write_text("\n".join(lines))
    options = ["--data", inputs / folder, "--config", tmp_path / "settings.toml"]
    arguments = ["preview", name, *options, "--out", tmp_path / "batch.png"]
    result = CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    with Image.open(tmp_path / "batch.png") as picture:
        # Panels cover most of the page.
        assert (np.asarray(picture.convert("L")) < 250).mean() > 0.3
