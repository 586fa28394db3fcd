"""Accelerated trainers against nnU-Net's own, on tasks that it has preprocessed."""

import functools
import importlib.util
import json
import os
import pickle
import shutil
import subprocess
import sys
import types
from importlib import metadata
from pathlib import Path

import cloudpickle
import numpy as np
import psutil
import pytest
from typer.testing import CliRunner

pytest.importorskip("nnunetv2")

import torch
from batchgenerators.dataloading.single_threaded_augmenter import SingleThreadedAugmenter
from batchgeneratorsv2.transforms.base.basic_transform import BasicTransform
from batchgeneratorsv2.transforms.utils.deep_supervision_downsampling import (
    DownsampleSegForDSTransform,
)
from nnunetv2.run import run_training
from nnunetv2.training.dataloading import data_loader
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.training.nnUNetTrainer import nnUNetTrainer as trainer_module
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerDA5 import (
    nnUNetTrainerDA5,
)
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoDA import (
    nnUNetTrainerNoDA,
)
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoMirroring import (
    nnUNetTrainerNoMirroring,
)
from nnunetv2.training.nnUNetTrainer.variants.network_architecture import (
    nnUNetTrainerNoDeepSupervision,
)
from nnunetv2.training.nnUNetTrainer.variants.sampling import (
    nnUNetTrainer_probabilisticOversampling,
)
from scipy import stats

from patchmill import cli
from patchmill.integrations.nnunet import accelerate, launch
from patchmill.integrations.nnunet.pipelines import describe
from patchmill.utils.errors import InputError
from tests.integrations import nnunet_tasks as tasks
from tests.integrations.nnunet_tasks import CASCADE, CLASSES, REGIONS, TASK, Brief, trainer_for

pytestmark = pytest.mark.thorough
TASKS = {
    "classes": {},
    "masked": {"is_masked": True},
    "regions": {"labels": REGIONS},
    "ignore": {"labels": CLASSES | {"ignore": 3}},
    "regions with ignore": {"labels": REGIONS | {"ignore": 3}, "is_masked": True},
    "npz": {"as_npz": True},
}
# To find a trainer by name, nnU-Net imports them all. This one needs timm, and so torchvision.
PRIMUS = "nnunetv2.training.nnUNetTrainer.primus.primus_trainers"


@pytest.fixture(scope="module")
def preprocessed(tmp_path_factory):
    return functools.cache(
        lambda name: tasks.write_task(tmp_path_factory.mktemp("task"), **TASKS[name])
    )


@pytest.fixture
def task(preprocessed, tmp_path, monkeypatch):
    """Sets nnU-Net's variables for a task, with a new folder for results."""

    def choose(name="classes", workers=0):
        folders = preprocessed(name) | {"nnUNet_results": str(tmp_path / "results")}
        for variable, value in (folders | {"nnUNet_n_proc_DA": str(workers)}).items():
            monkeypatch.setenv(variable, value)
        return folders

    if not importlib.util.find_spec("timm"):
        monkeypatch.setitem(sys.modules, PRIMUS, types.ModuleType(PRIMUS))
    monkeypatch.setattr(trainer_module.MetaLogger, "plot_progress_png", lambda *_: None)
    return choose


def arrays_of(batch):
    targets = batch["target"] if isinstance(batch["target"], list) else [batch["target"]]
    return [batch["data"], *targets]


def form_of(batch):
    forms = [(type(array), array.dtype, array.shape) for array in arrays_of(batch)]
    return list(batch), type(batch["target"]), forms, type(batch["keys"]), len(batch["keys"])


def assert_same(first, second):
    assert list(first["keys"]) == list(second["keys"])
    for one, other in zip(arrays_of(first), arrays_of(second), strict=True):
        np.testing.assert_array_equal(np.asarray(one), np.asarray(other), strict=True)


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


@pytest.mark.parametrize(
    ("name", "configuration", "kind"),
    [
        *((name, "3d_fullres", nnUNetTrainer) for name in TASKS),
        *(
            (name, own, nnUNetTrainer)
            for name in ("classes", "npz", "regions with ignore")
            for own in ("2d", "flat", CASCADE)
        ),
        *(("masked", own, nnUNetTrainerDA5) for own in ("3d_fullres", "2d", "flat", CASCADE)),
        ("classes", "3d_fullres", nnUNetTrainerNoMirroring),
        ("classes", "3d_fullres", nnUNetTrainerNoDA),
        ("regions", "2d", nnUNetTrainerNoDeepSupervision.nnUNetTrainerNoDeepSupervision),
        (
            "classes",
            "3d_fullres",
            nnUNetTrainer_probabilisticOversampling.nnUNetTrainer_probabilisticOversampling,
        ),
    ],
)
def test_batches_have_nnunets_form_and_validation_its_values(task, name, configuration, kind):
    folders = task(name)
    fast = trainer_for(accelerate(kind), folders, configuration)
    for ours, theirs in zip(
        fast.get_dataloaders(), trainer_for(kind, folders, configuration).get_dataloaders()
    ):
        assert form_of(next(ours)) == form_of(next(theirs))
    # Under DDP, workers are spawned and so get a pickled copy.
    training, validation = pickle.loads(cloudpickle.dumps(fast.build_pipelines()))
    assert "translated all steps" in Path(fast.log_file).read_text()
    for number in range(8):
        assert_same(validation.batch(number), validation.original_batch(number))
        assert np.isfinite(training.batch(number)["data"]).all()


@pytest.mark.parametrize("configuration", ["3d_fullres", "flat", "2d"])
def test_a_fixed_warp_gives_nnunets_batch(task, configuration):
    class Fixed(nnUNetTrainer):
        @staticmethod
        def get_training_transforms(*arguments, **settings):
            pipeline = nnUNetTrainer.get_training_transforms(*arguments, **settings)
            steps = [
                step
                for step in pipeline.transforms
                if type(step).__name__ not in ("RandomTransform", "MirrorTransform")
            ]
            (warp,) = (step for step in steps if hasattr(step, "p_rotation"))
            warp.p_rotation, warp.p_scaling, warp.rotation, warp.scaling = 1, 1, 0.4, 1.37
            pipeline.transforms = steps
            return pipeline

    training, _ = trainer_for(accelerate(Fixed), task("masked"), configuration).build_pipelines()
    # Its transforms draw from the same generator as its sampling, so only first samples are alike.
    for number in range(10):
        ours, theirs = (
            arrays_of(batch) for batch in (training.batch(number), training.original_batch(number))
        )
        for mine, expected in zip(ours, theirs):
            assert np.mean(np.abs(mine[0] - expected[0].numpy()) > 1e-3) < 0.005


def statistics_of(batches):
    data = np.concatenate([batch["data"] for batch in batches])
    target = np.concatenate([batch["target"][0] for batch in batches])
    data, target = (array.reshape(*array.shape[:2], -1) for array in (data, target))
    columns = [summary(data, axis=2) for summary in (np.mean, np.std, np.min, np.max)]
    columns += [np.abs(np.diff(data)).mean(axis=2), (data == 0).mean(axis=2)]
    columns += [(target == label).mean(axis=2) for label in (1, 2, 3)]
    return np.hstack(columns).round(3)


@pytest.mark.parametrize(
    ("name", "configuration", "kind"),
    [
        ("masked", "3d_fullres", nnUNetTrainer),
        ("ignore", "flat", nnUNetTrainerDA5),
        ("regions", "2d", nnUNetTrainer),
    ],
)
def test_foreground_and_intensities_are_distributed_as_nnunets(task, name, configuration, kind):
    trainer = trainer_for(accelerate(kind), task(name), configuration)
    trainer.batch_size = 100
    training, _ = trainer.build_pipelines()
    ours = statistics_of([training.batch(number) for number in range(10)])
    theirs = statistics_of([training.original_batch(number) for number in range(10, 20)])
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-4


class Remember(BasicTransform):
    def apply(self, data_dict, **params):
        return data_dict | {"remembered": data_dict["image"][:1] + torch.rand(1)}


class Recall(BasicTransform):
    def apply(self, data_dict, **params):
        return data_dict | {"image": torch.cat([data_dict["image"], data_dict["remembered"]])}


class FloatLevels(DownsampleSegForDSTransform):
    def _apply_to_segmentation(self, segmentation, **params):
        return super()._apply_to_segmentation(segmentation.float(), **params)


def test_a_users_own_steps_run_as_they_are_and_are_named(task):
    class Own(nnUNetTrainer):
        @staticmethod
        def get_validation_transforms(scales, **settings):
            pipeline = nnUNetTrainer.get_validation_transforms(None, **settings)
            pipeline.transforms = [Remember(), *pipeline.transforms, FloatLevels(scales), Recall()]
            return pipeline

    pipelines = trainer_for(accelerate(Own), task()).build_pipelines()
    assert describe(pipelines).endswith(": Remember, FloatLevels, Recall.")
    ours, theirs = pipelines[1].batch(1), pipelines[1].original_batch(1)
    assert_same(ours, pipelines[1].batch(1))
    shifts = ours["data"][:, 2] - ours["data"][:, 0]
    assert shifts.std(axis=(1, 2, 3)).max() < 1e-6 < shifts.std()
    assert_same(*(batch | {"data": batch["data"][:, :2]} for batch in (ours, theirs)))


def test_a_users_own_sampling_and_dataset_are_followed(task):
    class Doubled(nnUNetDatasetBlosc2):
        def load_case(self, identifier):
            image, *others = super().load_case(identifier)
            return 2 * image[:], *others

    class Own(nnUNetTrainer):
        def get_dataloaders(self):
            self.dataset_class = Doubled
            training, validation = super().get_dataloaders()
            validation.data_loader.sampling_probabilities = [0, 0, 1, 0, 0]
            return training, validation

    _, validation = trainer_for(accelerate(Own), task()).build_pipelines()
    assert set(validation.batch(3)["keys"]) == {"case2"}
    assert_same(validation.batch(3), validation.original_batch(3))


class Skeletons(data_loader.nnUNetDataLoader):
    def generate_train_batch(self):
        return super().generate_train_batch() | {"skeleton": 0}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda loader: None, "uses NoneType"),
        (lambda loader: SingleThreadedAugmenter(loader, dict), "gives transforms to the augmenter"),
        (
            lambda loader: setattr(loader, "__class__", Skeletons) or loader,
            "Skeletons has a generate_train_batch",
        ),
    ],
)
def test_a_trainer_that_cannot_be_served_is_refused(task, change, reason):
    class Own(nnUNetTrainer):
        def get_dataloaders(self):
            return [change(augmenter.data_loader) for augmenter in super().get_dataloaders()]

    with pytest.raises(InputError, match=f"batches of Own, since .*{reason}.*nnUNetv2_train"):
        trainer_for(accelerate(Own), task()).run_training()


def test_an_nnunet_that_was_edited_in_place_is_refused(task, monkeypatch):
    crop = data_loader.crop_and_pad_nd
    monkeypatch.setattr(
        data_loader,
        "crop_and_pad_nd",
        lambda array, box, fill, **options: crop(array, box, 1, **options),
    )
    with pytest.raises(InputError, match="'data' is not what"):
        trainer_for(accelerate(nnUNetTrainer), task()).get_dataloaders()


@pytest.mark.parametrize(
    ("package", "version"),
    [("nnunetv2", "2.5.1"), ("nnunetv2", "3.0"), ("batchgeneratorsv2", "0.3.2")],
)
def test_another_release_is_refused(monkeypatch, package, version):
    installed = metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda name: version if name == package else installed(name)
    )
    with pytest.raises(InputError, match=f"{package} {version} is installed.*pip install"):
        accelerate(nnUNetTrainer)


def test_cut_files_are_named_or_unpacked_again(task, tmp_path, monkeypatch):
    folders = task("npz")
    _, validation = trainer_for(accelerate(nnUNetTrainer), folders).build_pipelines()
    cases, whole = validation.loader.cases, validation.loader.cases.open("case1").image.to_array()
    copy = shutil.copytree(cases.dataset.source_folder, tmp_path / "copy")
    cases.dataset.source_folder = copy
    np.save(copy / "case1.npy", whole)
    for name in ("case1.npy", "case2.npz"):
        os.truncate(copy / name, 1000)
    np.testing.assert_array_equal(cases.open("case1").image.to_array(), whole)
    with pytest.raises(InputError, match=r"case2\.npz is damaged"):
        cases.open("case2")


class Noting(Brief):
    stop_at = None

    def on_epoch_start(self):
        if self.current_epoch == self.stop_at:
            raise KeyboardInterrupt
        super().on_epoch_start()

    def train_step(self, batch):
        self.__dict__.setdefault("seen", []).append(batch)
        return super().train_step(batch)

    def validation_step(self, batch):
        self.seen.append(batch)
        return super().validation_step(batch)


@pytest.mark.parametrize("name", ["classes", "npz"])
def test_a_continued_training_sees_the_same_batches_and_leaves_nothing_behind(task, name):
    folders, children = task(name), psutil.Process().children()
    before = files_in(folders["nnUNet_preprocessed"])
    whole = trainer_for(accelerate(Noting, seed=5), folders, fold=0)
    whole.run_training()
    shutil.rmtree(whole.output_folder)

    task(name, workers=2)
    first = trainer_for(accelerate(Noting, seed=5), folders, fold=0)
    first.stop_at = 1
    with pytest.raises(KeyboardInterrupt):
        first.run_training()
    assert psutil.Process().children() == children
    second = trainer_for(accelerate(Noting), folders, fold=0)
    run_training.maybe_load_checkpoint(second, continue_training=True, validation_only=False)
    second.run_training()

    assert len({batch["data"].numpy().tobytes() for batch in whole.seen}) == 10
    for expected, found in zip(whole.seen, first.seen + second.seen, strict=True):
        assert_same(expected, found)
    assert psutil.Process().children() == children
    assert files_in(folders["nnUNet_preprocessed"]) == before


def first_batch_of_rank(rank, folders, out):
    np.random.seed(rank)
    torch.distributed.init_process_group("gloo", f"file://{out}/group", rank=rank, world_size=2)
    trainer = trainer_for(accelerate(nnUNetTrainer), folders)
    trainer.device = torch.device("cpu")
    _, validation = trainer.get_dataloaders()
    batches = [next(validation) for _ in range(30)]
    shown = [
        [
            bool(target.any()) or key == "case0"
            for target, key in zip(batch["target"][0], batch["keys"])
        ]
        for batch in batches
    ]
    keys = [batch["keys"][0] for batch in batches]
    found = [
        trainer.stream_seed,
        trainer.oversample_foreground_percent,
        np.shape(shown),
        np.all(shown),
        keys,
    ]
    (out / f"{rank}.pickle").write_bytes(pickle.dumps(found))


def test_ranks_divide_the_batch_and_share_a_seed(task, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    arguments = task(), tmp_path
    torch.multiprocessing.start_processes(first_batch_of_rank, arguments, 2, start_method="spawn")
    first, second = (pickle.loads((tmp_path / f"{rank}.pickle").read_bytes()) for rank in range(2))
    assert first[0] == second[0]
    assert first[1:3] == [0, (30, 2)]
    assert second[1:4] == [1, (30, 1), True]
    assert first[4] != second[4]


def test_each_gpus_process_gets_an_accelerated_trainer(task, monkeypatch):
    found, find = [], run_training.recursive_find_trainer_class_by_name

    def spawn(function, args, **_):
        monkeypatch.setattr(run_training, "recursive_find_trainer_class_by_name", find)
        pickle.loads(pickle.dumps(function))(0, *args)

    task()
    monkeypatch.setenv("MASTER_PORT", "0")
    monkeypatch.setenv("MASTER_ADDR", "")
    monkeypatch.setattr(torch, "set_num_interop_threads", lambda _: None)
    monkeypatch.setattr(run_training.mp, "spawn", spawn)
    monkeypatch.setattr(
        launch,
        "run_ddp",
        lambda *given: found.append(run_training.recursive_find_trainer_class_by_name(given[4])),
    )
    launch.train(["7", "2d", "0", "-num_gpus", "2", "-tr", "nnUNetTrainerDA5"], seed=3)
    assert issubclass(found[0], nnUNetTrainerDA5)
    assert found[0].stream_seed == 3


def invoke(*arguments):
    return CliRunner().invoke(cli.app, ["nnunet", *map(str, arguments)], catch_exceptions=False)


def test_plain_nnunet_predicts_with_what_the_command_trained(task, tmp_path, monkeypatch):
    folders = task(workers=1)
    (tmp_path / "trainers").mkdir()
    shutil.copy(tasks.__file__, tmp_path / "trainers")
    monkeypatch.setenv("nnUNet_extTrainer", str(tmp_path / "trainers"))
    # Its own validation would start sixteen new interpreters.
    monkeypatch.setattr(sys.modules[nnUNetTrainer.__module__], "default_num_processes", 1)
    result = invoke("train", 7, "3d_fullres", 1, "-tr", "Brief", "-device", "cpu", "--npz")
    assert "patchmill has translated all steps" in result.output
    fold = Path(folders["nnUNet_results"], TASK, "Brief__nnUNetPlans__3d_fullres/fold_1")
    assert "foreground_mean" in json.loads((fold / "validation/summary.json").read_text())
    assert any(fold.glob("validation/*.npz"))

    script = f"""import sys, types
sys.modules["patchmill"], sys.modules[{PRIMUS!r}] = None, types.ModuleType("primus")
from nnunetv2.inference.predict_from_raw_data import predict_entry_point
predict_entry_point()"""
    images, out = Path(folders["nnUNet_raw"], TASK, "imagesTr"), tmp_path / "masks"
    options = [
        "-d",
        "7",
        "-c",
        "3d_fullres",
        "-f",
        "1",
        "-tr",
        "Brief",
        "-device",
        "cpu",
        "-npp",
        "0",
        "-nps",
        "0",
        "--disable_tta",
    ]
    subprocess.run([sys.executable, "-c", script, "-i", images, "-o", out, *options], check=True)
    assert len(list(out.glob("case*.nii"))) == 5


@pytest.mark.parametrize(("name", "configuration"), [("regions", "2d"), ("npz", CASCADE)])
def test_check_times_and_draws_both_and_writes_nothing_else(task, tmp_path, name, configuration):
    folders = task(name)
    trainer_for(nnUNetTrainer, folders, configuration)
    before = [files_in(folder) for folder in folders.values()]
    result = invoke("check", 7, configuration, "--batches", 2, "--out", tmp_path / "both.png")
    assert result.output.count("times as fast") == 2
    assert (tmp_path / "both.png").stat().st_size > 10_000
    assert [files_in(folder) for folder in folders.values()] == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", 7, "4d"], "4d"),
        (["check", 8, "2d"], "ID 8"),
        (["check", 7, "2d", "-tr", "Missing"], "trainer Missing"),
        (["train", 7, "2d", 0, "-tr", "Missing", "-device", "cpu"], "trainer Missing"),
    ],
)
def test_wrong_names_are_reported(task, arguments, message):
    task()
    with pytest.raises(InputError, match=message) as refusal:
        invoke(*arguments)
    assert "/patchmill-" not in str(refusal.value)
