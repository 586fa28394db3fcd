import inspect
import itertools
import json
import math
import multiprocessing
import random
import threading
import time

import numpy as np
import pytest
from batchgenerators.dataloading import multi_threaded_augmenter as reference
from batchgenerators.dataloading import nondet_multi_threaded_augmenter as unordered
from batchgenerators.dataloading.data_loader import DataLoader, SlimDataLoaderBase

from patchmill.datasets import toy
from patchmill.loaders import (
    MultiThreadedAugmenter,
    NonDetMultiThreadedAugmenter,
    SingleThreadedAugmenter,
)
from patchmill.loaders.workers import transport
from patchmill.transforms import Compose, MirrorTransform
from patchmill.utils.errors import InputError
from tests.support import Numbered, assert_same, fingerprint, finish, start_script


def take(stream, count):
    return list(itertools.islice(stream, count))


def toy_stream(store, workers, seed=None, extra=(), start_method=None, **settings):
    cf = toy.Config(data_dir=store, **({"patch_size": (48, 40, 8)} | settings))
    transform = Compose([cf.pipeline(augment=True), *extra])
    generator = toy.BatchGenerator(cf, toy.Dataset(cf))
    return MultiThreadedAugmenter(
        generator, transform, workers, seed=seed, start_method=start_method
    )


@pytest.mark.parametrize(
    ("workers", "method"),
    [
        (1, None),
        (2, "fork"),
        (3, None),
        (2, "spawn"),
        pytest.param(2, "forkserver", marks=pytest.mark.thorough),
    ],
)
def test_batches_do_not_depend_on_the_workers(toy_store, workers, method):
    extra = [lambda **batch: batch | {"draws": [np.random.random(), random.random()]}]
    expected = take(toy_stream(toy_store, 0, 3, extra), 7)
    with toy_stream(toy_store, workers, 3, extra, method) as stream:
        assert_same(take(stream, 7), expected)
        assert_same(stream.batch(4), expected[4])
    assert len({draw for batch in expected for draw in batch["draws"]}) == 14


def test_seeds_folds_roles_and_ranks_have_their_own_streams():
    loaders = [Numbered(0.01, seed=1), Numbered(0.01, stream=(0, 1)), Numbered(0.01, stream=(1, 0))]
    streams = [SingleThreadedAugmenter(loader, None) for loader in loaders]
    streams += [SingleThreadedAugmenter(Numbered(0.01), None, shard=(rank, 2)) for rank in (0, 1)]
    assert len({fingerprint(batch)[1] for stream in streams for batch in take(stream, 10)}) == 50


@pytest.mark.parametrize("fallback", ["none", "temporary file", "pipe"])
def test_kept_batches_stay_whole_and_writable(monkeypatch, fallback):
    if fallback == "pipe":
        monkeypatch.setattr(transport, "CAN_SHARE", False)
    elif fallback == "temporary file":
        monkeypatch.delattr("os.memfd_create", raising=False)
    with MultiThreadedAugmenter(Numbered(length=30), None, 2) as stream:
        views = [batch["data"][0, 0, 5:] for batch in stream]
    assert [view.max() for view in views] == [batch["data"].min() for batch in Numbered(length=30)]
    assert all(view.flags.writeable for view in views)


def test_lists_of_arrays_arrive_as_they_were_sent():
    lists = {
        "boxes": [np.ones((0, 4), ">i4"), np.arange(8, dtype=">i4").reshape(2, 4)],
        "names": [np.array(["a", "b"]), np.array(["c"])],
        "dtypes": [np.ones(2, "f4"), np.ones(2, "i8")],
        "widths": [np.ones((1, 2)), np.ones((1, 3))],
        "scalars": [np.array(1), np.array(2)],
        "masked": [np.ma.masked_all(1), np.ma.masked_all(2)],
        "none": [],
    }
    with MultiThreadedAugmenter(Numbered(), lambda **_: dict(lists), 1) as batches:
        batch = next(batches)
    assert repr(batch) == repr(lists)
    assert [own.dtype for own in batch["boxes"]] == [np.dtype(">i4")] * 2
    batch["boxes"][1][0] = 9


def test_batches_may_grow_and_transforms_may_keep_them():
    kept = []

    def grow(**batch):
        kept.append(batch["data"])
        return batch | {"big": np.full(batch["number"] * 2**22, 7, "f4"), "first": kept[0].max()}

    with MultiThreadedAugmenter(Numbered(), grow, 1) as stream:
        batches = [(b["first"], b["big"].sum(dtype=float)) for b in itertools.islice(stream, 8)]
    assert batches == [(batches[0][0], 7 * n * 2**22) for n in range(8)]


def test_a_state_resumes_on_any_number_of_workers(toy_store):
    with toy_stream(toy_store, 2) as stream:
        take(stream, 5)
        state, expected = json.loads(json.dumps(stream.state_dict())), take(stream, 4)
        stream.load_state_dict(state)
        assert_same(take(stream, 4), expected)
    for workers in (0, 3):
        with toy_stream(toy_store, workers, n_workers=workers) as stream:
            stream.load_state_dict(state)
            assert_same(take(stream, 4), expected)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "another seed"),
        ({"p_fg": 0.9}, "other loader settings"),
        ({"extra": [MirrorTransform()]}, "other transforms"),
        ({"select_prototype_subset": 12}, "other data"),
    ],
)
def test_a_state_from_another_setup_is_refused(toy_store, change, named):
    state = toy_stream(toy_store, 0).state_dict()
    with pytest.raises(InputError, match=named):
        toy_stream(toy_store, 0, **change).load_state_dict(state)


def test_epochs_have_a_length_keep_their_workers_and_resume_midway():
    def note_worker(**batch):
        return batch | {"worker": threading.get_native_id()}

    with MultiThreadedAugmenter(Numbered(), note_worker, 2, batches_per_epoch=5) as stream:
        epochs = [list(stream) for _ in range(3)]
        assert [[b["number"] for b in epoch] for epoch in epochs] == np.arange(15).reshape(
            3, len(stream)
        ).tolist()
        assert len({batch["worker"] for epoch in epochs for batch in epoch}) == 2
        stream.load_state_dict(stream.state_dict() | {"position": 7})
        assert [batch["number"] for batch in stream] == [7, 8, 9]


def test_ranks_split_validation_completely_and_training_equally():
    def numbers(rank, **options):
        loader = Numbered(0.01, length=11, **options)
        return [batch["number"] for batch in SingleThreadedAugmenter(loader, None, shard=(rank, 2))]

    assert sorted(numbers(0, repeatable=True) + numbers(1, repeatable=True)) == list(range(11))
    assert len(numbers(0)) == len(numbers(1)) == 5


def test_stats_name_the_stages_and_the_waiting():
    def slow_step(**batch):
        time.sleep(0.02)
        return batch

    with MultiThreadedAugmenter(Numbered(), Compose([MirrorTransform(), slow_step]), 1) as stream:
        take(stream, 6)
        stats = stream.stats()
    assert {"sampling", "resampling", "MirrorTransform"} < stats.stage_seconds.keys()
    assert stats.stage_seconds["slow_step"] >= 0.02 * stats.batches == 0.1
    assert 0 < stats.wait_share <= 1
    assert "slow_step" in str(stats)


class Striding(SlimDataLoaderBase):
    """Shares ten items between workers in the way that batchgenerators' examples do."""

    position = None

    def generate_train_batch(self):
        stride = self.number_of_threads_in_multithreaded
        self.position = self.thread_id if self.position is None else self.position + stride
        if self.position >= 10:
            self.position = None
            raise StopIteration
        return {"item": self.position, "draw": np.random.random()}


@pytest.mark.parametrize("workers", [0, 1, 3, 12])
def test_a_foreign_loader_is_a_stream_per_worker(workers):
    def passes(workers):
        with MultiThreadedAugmenter(
            Striding(None, 1, max(workers, 1)), None, workers, seed=0
        ) as stream:
            return [list(stream) for _ in range(3)]

    found = passes(workers)
    assert [[batch["item"] for batch in batches] for batches in found] == [list(range(10))] * 3
    assert len({batch["draw"] for batches in found for batch in batches}) == 30
    assert found == passes(0)


class Indices(DataLoader):
    def __init__(self, count, batch_size, workers, **options):
        super().__init__(None, batch_size, workers, **options)
        self.indices = list(range(count))

    def generate_train_batch(self):
        return self.get_indices()


@pytest.mark.parametrize(("count", "batch_size", "workers"), [(23, 3, 3), (1, 4, 2), (8, 2, 1)])
@pytest.mark.parametrize("is_whole", [False, True])
def test_batchgenerators_dataloader_gives_the_same_passes(count, batch_size, workers, is_whole):
    def passes(augmenter):
        loader = Indices(count, batch_size, workers, seed_for_shuffle=1, return_incomplete=is_whole)
        next(loader, None)
        stream = augmenter(loader, None, workers, 1, None, False)
        found = [list(stream) for _ in range(3)]
        stream._finish()
        return found

    assert passes(MultiThreadedAugmenter) == passes(reference.MultiThreadedAugmenter)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (MultiThreadedAugmenter, reference.MultiThreadedAugmenter),
        (NonDetMultiThreadedAugmenter, unordered.NonDetMultiThreadedAugmenter),
    ],
)
def test_batchgenerators_arguments_attributes_and_methods_are_there(ours, theirs):
    mine, their = (list(inspect.signature(kind).parameters.values()) for kind in (ours, theirs))
    assert [(p.name, p.default) for p in mine[: len(their)]] == [(p.name, p.default) for p in their]
    loader = Indices(1000, 3, 2, infinite=True)
    stream, model = ours(loader, None, 2), theirs(loader, None, 2)
    for name, value in vars(model).items():
        if not name.startswith("_") and not name.endswith(("_thread", "_queue", "_event")):
            assert getattr(stream, name) == value
    assert stream.data_loader is loader
    stream._start()
    assert len(multiprocessing.active_children()) == 2
    drawn = [stream.next() for _ in range(4)]
    stream.restart()
    drawn += [stream.next() for _ in range(4)]
    stream._finish(timeout=2, force=True)
    assert len(set(map(tuple, drawn))) == 8
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(("count", "batch_size"), [(1, 3), (7, 1), (45, 32)])
def test_passes_of_batchgenerators_loader_are_whole_with_idle_workers(count, batch_size):
    loader = Indices(count, batch_size, 5, return_incomplete=True)
    with MultiThreadedAugmenter(loader, None, 5, 5, None, False, wait_time=0) as stream:
        stream._start()
        for _ in range(3):
            batches = list(stream)
            assert len(batches) == math.ceil(count / batch_size)
            assert sorted(itertools.chain(*batches)) == list(range(count))
        for _ in batches:
            stream.next()
        with pytest.raises(StopIteration):
            stream.next()


def test_seeds_may_be_any_sequence():
    def draws(seeds):
        with MultiThreadedAugmenter(Striding(None, 1, 2), None, 2, 1, seeds) as stream:
            return list(stream)

    assert draws(np.arange(2)) == draws(range(2)) == draws([0, 1]) != draws([1, 2])


@pytest.mark.parametrize("name", ["generator", "data_loader"])
def test_a_loader_that_is_assigned_later_starts_at_once(name):
    with MultiThreadedAugmenter(Numbered(0.01), lambda **batch: batch | {"seen": 1}, 1) as stream:
        next(stream)
        setattr(stream, name, [{"number": 7}])
        assert (len(stream), list(stream)) == (1, [{"number": 7, "seen": 1}])


def test_a_transform_that_is_assigned_later_applies_at_once():
    with MultiThreadedAugmenter(Numbered(0.01), None, 2) as stream:
        next(stream)
        stream.transform = lambda **batch: {"doubled": 2 * batch["number"]}
        assert next(stream) == {"doubled": 2}


def test_our_parts_run_in_batchgenerators_augmenter(toy_store):
    cf = toy.Config(data_dir=toy_store, patch_size=(16, 16), batch_size=2)
    generator = toy.BatchGenerator(cf, toy.Dataset(cf))
    stream = reference.MultiThreadedAugmenter(generator, cf.pipeline(True), 2, seeds=[1, 2])
    batches = [next(stream) for _ in range(4)]
    stream._finish()
    assert len({tuple(batch["pid"]) for batch in batches}) == 4


def test_what_cannot_be_pickled_is_refused_by_name():
    class Locked:
        def __init__(self):
            self.lock = threading.Lock()

        def __call__(self, **batch):
            return batch

    with pytest.raises(TypeError, match="Locked cannot be sent"):
        next(MultiThreadedAugmenter(Numbered(), Compose([Locked()]), 1, start_method="spawn"))


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_classes_typed_at_a_prompt_work_as_in_a_notebook(tmp_path, method):
    cell = f"""
from patchmill.loaders import MultiThreadedAugmenter
from tests.support import Numbered
class Tag:
    def __call__(self, **batch):
        return batch | dict(tag=Tag())
batch = next(MultiThreadedAugmenter(Numbered(), Tag(), 2, start_method={method!r}))
print(type(batch["tag"]) is Tag)
"""
    assert finish(start_script(tmp_path, "", "-c", cell)) == (0, "True\n", "")


def test_importing_loaders_loads_neither_torch_nor_matplotlib(tmp_path):
    source = (
        "import sys, patchmill.loaders; print({'torch', 'matplotlib', 'ray'} & set(sys.modules))"
    )
    assert finish(start_script(tmp_path, source))[1] == "set()\n"
