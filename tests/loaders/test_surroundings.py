"""The augmenter among other people's launchers, threads, processes and steps."""

import functools
import logging
import multiprocessing
import os
import pickle
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from patchmill.datasets import toy
from patchmill.loaders import MultiThreadedAugmenter, SingleThreadedAugmenter
from patchmill.transforms import Compose
from patchmill.utils.errors import InputError
from tests.support import Numbered, fingerprint, finish, start_script

SRUN = {"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_JOB_ID": "9", "SLURM_STEP_ID": "0"}
MODULE_RNG = np.random.default_rng()


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("variables", "numbers"),
    [
        ({"RANK": "1", "WORLD_SIZE": "2"}, [1, 3]),
        ({"LOCAL_RANK": "1", "NODE_RANK": "0", "WORLD_SIZE": "2"}, [1, 3]),
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}, [0, 2, 4]),
        (SRUN, [1, 3]),
        (SRUN | {"RANK": "2", "WORLD_SIZE": "4"}, [2]),
        (SRUN | {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, [0, 1, 2, 3, 4]),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "2", "SLURM_JOB_ID": "9"}, [0, 1, 2, 3, 4]),
    ],
)
def test_ranks_are_told_apart_under_any_launcher(monkeypatch, variables, numbers, is_late):
    build = functools.partial(MultiThreadedAugmenter, Numbered(0.01, length=5, repeatable=True))
    if is_late:
        next(stream := build(None, 1))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with stream if is_late else build(None, 1) as stream:
        assert ([batch["number"] for batch in stream], len(stream)) == (numbers, len(numbers))


def test_a_patients_chunks_stay_on_one_rank(toy_store):
    cf = toy.Config(data_dir=toy_store, patch_size=(48, 48, 8), select_prototype_subset=3)
    chunks = toy.PatientBatchIterator(cf, toy.Dataset(cf)).in_chunks(4)

    def summary(shard):
        stream = SingleThreadedAugmenter(chunks, None, shard=shard)
        return [(chunk["pid"][0], chunk["patch_crop_coords"].tolist()) for chunk in stream]

    first, second = summary((0, 2)), summary((1, 2))
    assert not dict(first).keys() & dict(second).keys()
    assert sorted(first + second) == sorted(summary((0, 1)))
    assert len(second) > 1


class Holder:
    def __init__(self, source):
        self.sources = {"main": [source]}

    def __call__(self, **batch):
        return {"draw": self.sources["main"][0].random()}


class Slotted:
    __slots__ = ("draw",)

    def __init__(self):
        self.draw = random.Random().random

    def __call__(self, **batch):
        return {"draw": self.draw()}


class Shared:
    rng = np.random.RandomState()

    def __call__(self, **batch):
        return {"draw": self.rng.random()}


def draw_from_module():
    return MODULE_RNG.random()


class Global:
    def __call__(self, **batch):
        return {"draw": draw_from_module()}


def closure(rng):
    return lambda **batch: {"draw": rng.random()}


@pytest.mark.parametrize(
    "step",
    [
        Holder(np.random.default_rng()),
        Holder(np.random.RandomState(0)).__call__,
        Slotted(),
        Shared(),
        Global(),
        closure(np.random.Generator(np.random.Philox())),
        functools.partial(lambda rng, **batch: {"draw": rng.random()}, random.Random()),
        lambda **batch: {"draw": draw_from_module()},
    ],
)
def test_a_steps_own_generator_repeats_neither_across_workers_nor_epochs(step):
    def draws(workers):
        stream = MultiThreadedAugmenter(Numbered(0.01, length=4), Compose([step]), workers)
        found = []
        for _ in range(2):
            with stream:
                found += [batch["draw"] for batch in stream]
        return found

    before = MODULE_RNG.bit_generator.state
    assert len(set(found := draws(2))) == 8
    assert draws(0) == found
    assert MODULE_RNG.bit_generator.state == before


def test_a_library_first_imported_in_a_worker_keeps_to_one_thread(tmp_path):
    pytest.importorskip("cv2")
    source = """
        import multiprocessing, sys
        from patchmill.loaders import MultiThreadedAugmenter

        def step():
            assert "cv2" not in sys.modules
            import cv2, threadpoolctl
            pools = threadpoolctl.threadpool_info()
            return dict(threads={cv2.getNumThreads(), *(pool["num_threads"] for pool in pools)})

        print(next(MultiThreadedAugmenter([{}], step, 1, start_method="fork"))["threads"])
    """
    assert finish(start_script(tmp_path, source)) == (0, "{1}\n", "")


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_batch_handed_to_a_forked_process_keeps_its_values(is_closed):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def report(batch):
        theirs.recv()
        theirs.send(fingerprint(batch))

    expected = list(map(fingerprint, Numbered(length=12)))
    with MultiThreadedAugmenter(Numbered(length=12), None, 1) as stream:
        batch = next(stream)
        if is_closed:
            stream.close()
        child = context.Process(target=report, args=(batch,), daemon=True)
        child.start()
        assert fingerprint(batch) == expected[0]
        batch["data"] += 1
        del batch
        assert [fingerprint(next(stream)) for _ in range(11)] == expected[1:]
    ours.send("go")
    assert ours.recv() == expected[0]
    child.join()


def test_a_copy_of_a_running_augmenter_has_workers_of_its_own():
    with MultiThreadedAugmenter(Numbered(length=4), None, 1) as stream:
        next(stream)
        with pickle.loads(pickle.dumps(stream)) as copied:
            assert [next(s)["number"] for s in (copied, copied, stream)] == [1, 2, 1]


@pytest.mark.parametrize("workers", [0, 2])
def test_two_threads_share_a_pass(workers):
    with MultiThreadedAugmenter(Numbered(0.1, length=200), None, workers) as stream:
        batches = iter(stream)
        with ThreadPoolExecutor(2) as threads:
            first, second = threads.map(lambda _: list(map(fingerprint, batches)), range(2))
    assert sorted(first + second) == list(map(fingerprint, Numbered(0.1, length=200)))


@pytest.mark.parametrize("workers", [0, 1])
def test_augmenters_in_different_threads_do_not_disturb_each_other(workers):
    def step(**batch):
        time.sleep(0.002)
        return {"draws": (np.random.random(), random.random())}

    def run(seed):
        loader = Numbered(0.01, length=20, seed=seed)
        with MultiThreadedAugmenter(loader, step, workers * seed) as stream:
            return list(stream)

    with ThreadPoolExecutor(3) as threads:
        together = list(threads.map(run, range(3)))
    assert together == list(map(run, range(3)))


class Talkative:
    def __init__(self, outlet, strength=1):
        self.outlet, self.strength, self.itself = outlet, strength, [self] * 50

    def __call__(self, **batch):
        return batch


def test_loggers_and_files_stay_out_of_a_state(tmp_path):
    def stream(*arguments):
        return SingleThreadedAugmenter(Numbered(0.01), Talkative(*arguments))

    state = stream(logging.getLogger("first")).state_dict()
    with (tmp_path / "log").open("w") as file:
        for outlet in (logging.getLogger("second"), file, None):
            stream(outlet).load_state_dict(state)
    with pytest.raises(InputError, match="other transforms"):
        stream(None, 2).load_state_dict(state)


@pytest.mark.thorough
def test_a_suspended_job_goes_on(tmp_path):
    source = """
        import time
        from patchmill.loaders import MultiThreadedAugmenter

        def step(number):
            print(flush=True)
            for _ in range(20):
                time.sleep(0.01)
            return dict(number=number)

        items = [dict(number=7)]
        print(*MultiThreadedAugmenter(items, step, 1, stall_timeout=2, start_method="fork"))
    """
    job = start_script(tmp_path, source)
    job.stdout.readline()
    os.killpg(job.pid, signal.SIGSTOP)
    time.sleep(2.2)
    os.killpg(job.pid, signal.SIGCONT)
    assert finish(job) == (0, "{'number': 7}\n", "")


@pytest.mark.parametrize("cluster", ["auto", "local"])
def test_an_address_that_would_start_ray_is_refused(monkeypatch, cluster):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(ValueError, match="would start Ray"):
        MultiThreadedAugmenter(Numbered(), None, 1, cluster=cluster)
