"""Training under Lightning: a run that is broken off and resumed sees what a whole one sees."""

import configparser
import json
import multiprocessing
import os
import tempfile

import pytest

from patchmill.datasets import arrays
from patchmill.loaders import MultiThreadedAugmenter
from tests.samples import SETUPS, configure
from tests.support import ROOT, Numbered, finish, start_script

lightning = pytest.importorskip("lightning.pytorch")
torch = pytest.importorskip("torch")
integration = pytest.importorskip("patchmill.integrations.lightning")
pytorch = pytest.importorskip("patchmill.loaders.pytorch")

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Witness(lightning.LightningModule):
    def __init__(self, fails_at=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen, self.validated, self.fails_at = [], [], fails_at

    def training_step(self, batch, index):
        if self.global_step == self.fails_at:
            raise ZeroDivisionError
        self.seen.append(float(batch["data"].sum()))
        return self.weight.sum()

    def validation_step(self, batch, index):
        self.validated += batch.get("pid", [index])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The entry points of setup.cfg, even if they are newer than the installation."""
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    group = "lightning.pytorch.callbacks_factory"
    (folder := tmp_path / "site/patchmill-0.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text("Name: patchmill\nVersion: 0\n")
    (folder / "entry_points.txt").write_text(f"[{group}]{setup['options.entry_points'][group]}")
    monkeypatch.syspath_prepend(folder.parent)


def fit(data, checkpoints=(), resume=None, model=None, **settings):
    model = model or Witness()
    trainer = lightning.Trainer(
        accelerator="cpu",
        callbacks=list(checkpoints),
        enable_checkpointing=bool(checkpoints),
        **QUIET | settings,
    )
    trainer.fit(model, data, ckpt_path=resume)
    return model


def saving(folder, **when):
    return [lightning.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)]


def numbered(length=3, workers=None):
    stream = MultiThreadedAugmenter(
        Numbered(0.001), None, 0, tensors=True, batches_per_epoch=length
    )
    if workers is None:
        return stream
    return torch.utils.data.DataLoader(pytorch.TorchDataset(stream), None, num_workers=workers)


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ({}, {}),
        ({"workers": 0}, {}),
        ({"length": 5}, {"limit_train_batches": 3}),
        ({"length": None}, {}),
        ({"length": None, "workers": 0}, {"limit_train_batches": 3}),
    ],
)
@pytest.mark.parametrize("when", [{}, {"every_n_train_steps": 1}])
def test_any_checkpoint_resumes_at_the_exact_batch(tmp_path, data, settings, when):
    settings = settings | {"max_steps": 8}
    whole = fit(numbered(**data), saving(tmp_path / "run", **when), **settings).seen
    assert len(set(whole)) == 8
    paths = list((tmp_path / "run").iterdir())
    assert paths
    for path in paths:
        step = int(path.stem.removeprefix("step="))
        assert fit(numbered(**data), resume=path, **settings).seen == whole[step:], step


@pytest.mark.usefixtures("installed")
def test_a_run_that_was_stopped_or_has_failed_goes_on(tmp_path):
    whole = fit(numbered(), max_steps=8).seen
    fit(numbered(), saving(tmp_path), max_steps=4)
    assert fit(numbered(), resume=tmp_path / "step=4.ckpt", max_steps=8).seen == whole[4:]
    rescue = lightning.callbacks.OnExceptionCheckpoint(tmp_path)
    with pytest.raises(ZeroDivisionError):
        fit(numbered(), [rescue], model=Witness(fails_at=4), max_steps=8)
    assert fit(numbered(), resume=rescue.ckpt_path, max_steps=8).seen == whole[4:]


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("stop", [4, 5])
def test_epochs_stay_whole_after_a_stop_within_one(tmp_path, stop):
    whole = fit(numbered(), max_epochs=4).seen
    fit(numbered(), saving(tmp_path), max_steps=stop)
    resumed = fit(numbered(), saving(tmp_path), tmp_path / f"step={stop}.ckpt", max_epochs=3)
    assert resumed.seen == whole[stop : stop + 3]
    again = fit(numbered(), resume=tmp_path / f"step={stop + 3}.ckpt", max_epochs=4)
    assert again.seen == whole[stop + 3 : stop + 6]


@pytest.mark.usefixtures("installed")
def test_what_cannot_be_resumed_still_trains(tmp_path):
    items = MultiThreadedAugmenter([{"data": torch.ones(n)} for n in (1, 2)], dict, 0)
    assert fit(items, saving(tmp_path / "list"), max_epochs=2).seen == [1, 2, 1, 2]
    assert fit(items, resume=tmp_path / "list/step=4.ckpt", max_steps=5).seen == [1]
    fit(numbered(workers=1), saving(tmp_path), max_epochs=1)
    with pytest.raises(ValueError, match="own workers cannot be resumed"):
        fit(numbered(workers=1), resume=tmp_path / "step=3.ckpt", max_epochs=2)


def test_a_distributed_sampler_behind_the_augmenter_learns_the_epoch():
    items = [{"data": torch.ones(1) * n} for n in range(8)]
    sampler = torch.utils.data.DistributedSampler(items, 1, 0)
    loader = torch.utils.data.DataLoader(items, sampler=sampler)
    seen = fit(MultiThreadedAugmenter(loader, dict, 0), max_epochs=2).seen
    assert seen[:8] != seen[8:] == list(sampler)


def test_the_data_module_keeps_a_streams_own_seed_and_epochs():
    stream = MultiThreadedAugmenter(Numbered(0.001), None, 0, seed=5, batches_per_epoch=3)
    data = integration.DataModule(lambda: {"train": stream})
    seen = fit(data, max_epochs=2, max_steps=9).seen
    assert seen == pytest.approx([stream.batch(n)["data"].sum() for n in range(6)])


def test_the_data_module_takes_any_data_set_and_closes_its_workers():
    images = torch.rand(10, 12, 12, generator=torch.Generator().manual_seed(0)).numpy()
    cf = arrays.Config(patch_size=(8, 8), batch_size=2, n_workers=1)
    dataset = arrays.Dataset(cf, images, (images > 0.8).astype("u1"), "yx")
    data = integration.DataModule(arrays.train_generators, dataset, batches_per_epoch=3)
    whole = fit(data, max_epochs=2)
    assert not multiprocessing.active_children()
    expected = arrays.train_generators(dataset)["train"]
    assert whole.seen == pytest.approx(
        [expected.batch(n)["data"].sum() for n in range(6)], abs=1e-3
    )
    for end in ({"max_epochs": 2}, {"max_steps": 6}, {"max_steps": 6, "val_check_interval": 3}):
        with tempfile.TemporaryDirectory() as folder:
            fit(data, saving(folder), **end)
            assert fit(data, resume=f"{folder}/step=3.ckpt", **end).seen == whole.seen[3:]
    with pytest.raises(ZeroDivisionError):
        fit(data, model=Witness(fails_at=1), max_epochs=1)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("setup", SETUPS)
def test_the_data_module_trains_and_validates_on_each_data_set(setup, inputs):
    module, cf = configure(setup, inputs)
    data = integration.DataModule(module.get_train_generators, cf)
    model = fit(data, max_epochs=1, limit_train_batches=2, num_sanity_val_steps=0)
    expected = module.get_train_generators(cf)
    sums = [expected["train"].batch(n)["data"].sum() for n in range(2)]
    assert model.seen == pytest.approx(sums, rel=1e-4, abs=0.01)
    assert bool(model.validated) == ("val_sampling" in expected)


@pytest.mark.thorough
def test_two_ranks_share_the_work_and_resume(tmp_path, toy_store, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if os.uname().sysname == "Linux" else "lo0")
    # The ranks meet in a file, so this port is never opened.
    monkeypatch.setenv("MASTER_PORT", "0")
    source = f"""
        import json, multiprocessing, pathlib, torch.distributed as dist
        from patchmill.datasets import toy
        from tests.integrations.test_lightning import fit, integration, lightning, numbered, saving

        folder = pathlib.Path({str(tmp_path)!r})

        class InAFile(lightning.strategies.DDPStrategy):
            def setup_distributed(self):
                if not dist.is_initialized():
                    meeting = (folder / "meet").as_uri()
                    dist.init_process_group("gloo", meeting, rank=self.local_rank, world_size=2)
                super().setup_distributed()

        def run(data, *arguments, **settings):
            return fit(data, *arguments, devices=2, strategy=InAFile(), max_epochs=2, **settings)

        # Lightning has not started the second rank yet, nor told this one that there is one.
        bare = run(numbered()).seen
        cf = toy.Config(data_dir={str(toy_store)!r}, patch_size=(16, 16), n_cv_splits=2, fold=1,
                        select_prototype_subset=19, batch_size=3, n_workers=1)
        data = integration.DataModule(toy.get_train_generators, cf, batches_per_epoch=3)
        whole = run(data, saving(folder, every_n_train_steps=1), num_sanity_val_steps=0)
        resumed = [run(data, resume=folder / f"step={{step}}.ckpt").seen for step in (2, 3)]
        mine = dict(bare=bare, seen=whole.seen, validated=whole.validated, resumed=resumed,
                    workers=len(multiprocessing.active_children()),
                    all=toy.get_train_generators(cf)["val_patient"].pids)
        (folder / f"{{dist.get_rank()}}.json").write_text(json.dumps(mine))
        dist.barrier()
    """
    code, _, errors = finish(start_script(tmp_path, source), 240)
    assert code == 0, errors
    first, second = ranks = [json.loads((tmp_path / f"{n}.json").read_text()) for n in (0, 1)]
    for key in ("bare", "seen"):
        assert len({*first[key], *second[key]}) == 12
    assert sorted(first["validated"] + second["validated"]) == sorted(2 * first["all"])
    for rank in ranks:
        assert rank["resumed"] == [rank["seen"][2:], rank["seen"][3:]]
        assert rank["workers"] == 0
