"""Plain iterables: each item once a pass, in the iterable's own order."""

import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchmill.loaders import MultiThreadedAugmenter, SingleThreadedAugmenter
from patchmill.loaders.workers import transport
from tests.support import Numbered

ITEMS = [{"id": n} for n in range(11)]


def mark(**batch):
    return batch | {"process": os.getpid(), "draw": np.random.random()}


def ids(batches):
    return [int(batch["id"]) for batch in batches]


class Shuffled:
    def __init__(self, permute):
        self.permute, self.orders = permute, []

    def __iter__(self):
        self.orders.append(self.permute(11).tolist())
        return ({"id": n} for n in self.orders[-1])


@pytest.mark.thorough
@pytest.mark.parametrize("workers", range(5))
@pytest.mark.parametrize("shard", [(0, 1), (0, 2), (1, 2)])
def test_each_item_comes_once_a_pass_also_after_a_peek(tmp_path, workers, shard):
    shuffled = Shuffled(np.random.default_rng().permutation)
    for items in (ITEMS, shuffled):
        with MultiThreadedAugmenter(items, mark, workers, shard=shard) as stream:
            next(iter(stream))
            passes = [list(stream), list(stream)]
        expected = shuffled.orders[1:] if items is shuffled else [ids(ITEMS)] * 2
        assert list(map(ids, passes)) == expected
        assert len({batch["process"] for batch in passes[0]} - {os.getpid()}) == workers

    # The lines span several of the file's buffers.
    (tmp_path / "ids").write_text("".join(f"{n:1000}\n" for n in range(40)))
    with (tmp_path / "ids").open() as file:
        lines = ({"id": line} for line in file)
        with MultiThreadedAugmenter(lines, mark, workers, shard=shard) as stream:
            assert ids([next(iter(stream)), *stream, *stream]) == list(range(40))


@given(st.lists(st.sampled_from([1, 2, 5, "close"]), max_size=5), st.sampled_from([0, 2]))
def test_an_iterator_loses_nothing_to_broken_loops_and_closing(actions, workers):
    found = []
    with MultiThreadedAugmenter(({"id": n} for n in range(30)), mark, workers) as stream:
        for action in actions:
            if action == "close":
                stream.close()
            else:
                found += itertools.islice(stream, action)
        assert ids([*found, *stream]) == list(range(30))


@pytest.mark.parametrize(("workers", "method"), [(3, "fork"), (1, "spawn")])
def test_a_seed_decides_all_whatever_the_workers(workers, method):
    def draws(workers, rank=0):
        items = Shuffled(np.random.permutation)
        items.lock = threading.Lock()
        options = {"seed": 1, "start_method": method, "shard": (rank, rank + 1)}
        with MultiThreadedAugmenter(items, mark, workers, **options) as stream:
            batches = [*itertools.islice(stream, 4), *stream, *stream]
        return [(batch["id"], batch["draw"]) for batch in batches]

    assert draws(workers) == draws(0)
    assert len({draw for _, draw in draws(0)}) == 26
    assert len({draw for _, draw in draws(0, rank=1)}) == 26


def test_ranks_keep_their_own_shuffle_and_transform_differently():
    passes = []
    for rank in (0, 1):
        np.random.seed(5)
        items = Shuffled(np.random.permutation)
        passes.append(list(SingleThreadedAugmenter(items, mark, seed=1, shard=(rank, 2))))
    assert ids(passes[0]) == ids(passes[1]) == np.random.RandomState(5).permutation(11).tolist()
    assert len({batch["draw"] for batch in passes[0] + passes[1]}) == 22


@pytest.mark.parametrize("can_share", [True, False])
def test_large_refilled_items_survive_the_way_and_a_kill(monkeypatch, can_share):
    def refilling():
        data = np.empty((1, 1, 1024, 1024), "f4")
        for n in range(12):
            data[...] = n
            yield {"data": data}

    monkeypatch.setattr(transport, "CAN_SHARE", can_share)
    with MultiThreadedAugmenter(refilling(), mark, 2) as stream:
        batches = list(itertools.islice(stream, 3))
        # Without shared memory, the worker is then stuck in the middle of a message.
        time.sleep(0.2)
        os.kill(batches[0]["process"], signal.SIGKILL)
        batches += stream
        assert stream.stats().restarts == 1
    assert [np.unique(batch["data"]).tolist() for batch in batches] == [[n] for n in range(12)]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterables_error_comes_in_its_turn(workers):
    def invert(number):
        return {"id": 12 // number}

    with MultiThreadedAugmenter(map(invert, [4, 3, 2, 0, 1]), mark, workers) as stream:
        assert ids(next(stream) for _ in range(3)) == [3, 4, 6]
        with pytest.raises(ZeroDivisionError):
            next(stream)
        assert ids(stream) == [12]


def test_epochs_of_a_given_length_skip_no_items_and_are_never_empty():
    with MultiThreadedAugmenter(ITEMS[:7], mark, 2, batches_per_epoch=3) as stream:
        next(stream)
        assert [ids(stream) for _ in range(3)] == [[1, 2, 3], [4, 5, 6], [0, 1, 2]]


def test_without_a_transform_items_may_be_anything_and_need_no_workers():
    items = [None, np.zeros(3), "end", threading.Lock()]
    stream = MultiThreadedAugmenter(items, None, 2)
    assert list(map(id, stream)) == list(map(id, items))
    assert not multiprocessing.active_children()
    with pytest.raises(TypeError, match="needs dicts, but list has yielded a str"):
        next(SingleThreadedAugmenter(["scan"], mark))
    with pytest.raises(TypeError, match="IndexedLoader"):
        stream.state_dict()


@pytest.mark.filterwarnings("error")
def test_items_of_changing_size_arrive_whole_and_leave_no_descriptors():
    rng = np.random.default_rng(0)
    items = [{"values": rng.random(size)} for size in rng.choice([1, 700, 2000, 90_000], 200)]
    gc.collect()
    before = psutil.Process().num_fds()
    with MultiThreadedAugmenter(items, dict, 2) as stream:
        for item, batch in zip(items, stream, strict=True):
            np.testing.assert_array_equal(batch["values"], item["values"])
            assert psutil.Process().num_fds() < before + 40
    del stream, batch
    assert psutil.Process().num_fds() == before


def test_a_copy_holds_the_items_that_were_drawn_ahead():
    with MultiThreadedAugmenter(iter(ITEMS), mark, 2) as stream:
        next(stream), next(stream)
        with pickle.loads(pickle.dumps(stream)) as copied:
            assert ids(copied) == ids(stream) == list(range(2, 11))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("peek_at", [1, 4, 7])
@pytest.mark.parametrize("is_ours", [False, True])
def test_a_loop_within_a_loop_leaves_the_outer_one_as_it_was(workers, peek_at, is_ours):
    loader = Numbered(0.001) if is_ours else [{"number": n} for n in range(8)]
    length = 8 if is_ours else None
    with MultiThreadedAugmenter(loader, dict, workers, batches_per_epoch=length) as batches:
        seen = []
        for batch in batches:
            seen.append(batch["number"])
            if batch["number"] == peek_at:
                next(iter(batches))
                assert len(list(batches)) == 8
        assert seen == list(range(8))
        assert len(list(batches)) == 8


@pytest.mark.parametrize("workers", [0, 2])
def test_a_thread_joins_the_loop_of_another(workers):
    with MultiThreadedAugmenter(range(8), None, workers) as batches, ThreadPoolExecutor(1) as pool:
        loop = iter(batches)
        assert [next(loop), next(loop)] == [0, 1]
        assert pool.submit(list, batches).result() == [2, 3, 4, 5, 6, 7]
        assert list(loop) == []


def test_the_trainers_own_timeout_is_not_taken_for_a_stall(monkeypatch):
    def alarm(*_):
        raise TimeoutError("mine")

    monkeypatch.setattr("patchmill.loaders.workers.pool.wait", alarm)
    batches = MultiThreadedAugmenter([{}], dict, 1)
    with batches, pytest.raises(TimeoutError, match="mine"):
        next(batches)
