"""Workers that raise, die, hang or are left behind."""

import gc
import itertools
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import psutil
import pytest
from threadpoolctl import threadpool_info

from patchmill.loaders import MultiThreadedAugmenter, SingleThreadedAugmenter, WorkerError
from tests.support import Numbered, fingerprint, finish, start_script, wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
SLOW_STARTS = [
    pytest.param(method, marks=pytest.mark.thorough) for method in ("spawn", "forkserver")
]

TRAINER = """
    import multiprocessing, signal, time
    from patchmill.loaders import MultiThreadedAugmenter
    from tests.support import Numbered

    def slow(**batch):
        time.sleep(600 if batch["number"] == 4 else 0)
        return batch

    if __name__ == "__main__":
        # A shell's background job, as the test run may be, starts with Ctrl-C ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stream = MultiThreadedAugmenter(Numbered(), slow, 2, start_method={method!r})
        kept = [next(stream) for _ in range(3)]
        print(*(child.pid for child in multiprocessing.active_children()), flush=True)
        {then}
"""


def at_batch(number, action):
    def step(**batch):
        if batch["number"] == number:
            action()
        return batch

    return step


def are_gone(pids):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(is_running, pids))


def arenas(pid="self"):
    return Path(f"/proc/{pid}/maps").read_text().count("patchmill-batch")


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_arrives_in_its_turn_with_its_story(workers):
    class Awkward(LookupError):
        def __init__(self, what, where):
            super().__init__(f"{what} at {where}")

    def explode():
        raise Awkward("a NaN", 7)

    with MultiThreadedAugmenter(Numbered(), at_batch(3, explode), workers) as stream:
        assert [next(stream)["number"] for _ in range(3)] == [0, 1, 2]
        with pytest.raises(
            Awkward, match=r"(?s)a NaN at 7.*batch 3 of patients patient3"
        ) as caught:
            next(stream)
        assert "in explode" in "".join(traceback.format_exception(caught.value))
        assert next(stream)["number"] == 4


def test_a_stray_stop_iteration_does_not_end_the_epoch():
    stream = SingleThreadedAugmenter(Numbered(length=3), at_batch(1, iter(()).__next__))
    with pytest.raises(RuntimeError, match="StopIteration in batch 1"):
        list(stream)


def test_a_batch_that_cannot_be_sent_is_an_error():
    with MultiThreadedAugmenter(
        Numbered(), lambda **b: b | {"lock": threading.Lock()}, 1
    ) as stream:
        with pytest.raises(TypeError, match="picklable"):
            next(stream)


@pytest.mark.thorough
@pytest.mark.parametrize(("method", "kills"), [("fork", 100), ("spawn", 4), ("forkserver", 4)])
def test_kills_at_random_moments_change_nothing(method, kills):
    rng, seen = random.Random(0), []
    with MultiThreadedAugmenter(Numbered(8), None, 2, start_method=method) as stream:
        seen.append(fingerprint(next(stream)))
        while stream.stats().restarts < kills:
            victim = psutil.Process(rng.choice(multiprocessing.active_children()).pid)
            killer = threading.Timer(rng.uniform(0, 0.02), victim.kill)
            killer.start()
            while killer.is_alive():
                seen.append(fingerprint(next(stream)))
            seen += map(fingerprint, itertools.islice(stream, 6))
    small = SingleThreadedAugmenter(Numbered(0.01), None)
    assert seen == [fingerprint(small.batch(n)) for n in range(len(seen))]


@pytest.mark.parametrize("name", ["SIGKILL", "SIGUSR1"])
def test_a_batch_that_keeps_killing_workers_is_named(name):
    deadly = at_batch(3, lambda: os.kill(os.getpid(), getattr(signal, name)))
    with MultiThreadedAugmenter(Numbered(), deadly, 2) as stream:
        assert [next(stream)["number"] for _ in range(3)] == [0, 1, 2]
        with pytest.raises(WorkerError, match=f"batch 3 killed .* {name}"):
            next(stream)
        assert not multiprocessing.active_children()


def test_a_foreign_loader_is_not_recovered():
    batches = ({"number": n} for n in itertools.count())
    with MultiThreadedAugmenter(batches, at_batch(1, lambda: os._exit(3)), 2) as stream:
        next(stream)
        with pytest.raises(WorkerError, match=r"exit code 3.*may keep state"):
            next(stream)


def test_a_stuck_worker_is_reported_with_its_stack(capfd):
    def dawdle():
        time.sleep(600)

    with MultiThreadedAugmenter(Numbered(), at_batch(0, dawdle), 1, stall_timeout=2) as stream:
        with pytest.raises(WorkerError, match=r"batch 0 .*stall_timeout=2"):
            next(stream)
    assert "in dawdle" in capfd.readouterr().err


def test_a_worker_that_hangs_as_it_is_forked_is_explained(monkeypatch):
    monkeypatch.setattr("patchmill.loaders.workers.pool.serve", lambda *_: time.sleep(600))
    with MultiThreadedAugmenter(
        Numbered(), None, 1, start_method="fork", stall_timeout=0.1
    ) as stream:
        with pytest.raises(WorkerError, match=r"did not start .* start_method='spawn'"):
            next(stream)


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["fork", *SLOW_STARTS])
@pytest.mark.parametrize("ending", ["no close", "killed", "Ctrl-C"])
def test_no_worker_outlives_the_trainer(tmp_path, method, ending):
    then = "pass" if ending == "no close" else "list(stream)"
    trainer = start_script(tmp_path, TRAINER.format(method=method, then=then))
    workers = [int(pid) for pid in trainer.stdout.readline().split()]
    if ending == "killed":
        trainer.kill()
    elif ending == "Ctrl-C":
        os.killpg(trainer.pid, signal.SIGINT)
    trainer.wait(20)
    assert len(workers) == 2
    assert wait_until(lambda: are_gone(workers), 2)
    code, _, errors = finish(trainer)
    assert errors.count("Traceback") == (ending == "Ctrl-C")
    assert ending != "no close" or (code, errors) == (0, "")


@pytest.mark.thorough
def test_a_missing_main_guard_is_explained(tmp_path):
    source = TRAINER.format(method="spawn", then="").replace('__name__ == "__main__"', "True")
    code, _, errors = finish(start_script(tmp_path, source))
    assert code == 1
    assert "WorkerError: a worker ended with exit code 1 as it started" in errors


def test_workers_inherit_no_handlers_or_thread_pools():
    def report(**batch):
        threads = {pool["num_threads"] for pool in threadpool_info()}
        return {"handler": signal.getsignal(signal.SIGTERM), "threads": threads}

    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with MultiThreadedAugmenter(Numbered(), report, 1) as stream:
            assert next(stream) == {"handler": signal.SIG_DFL, "threads": {1}}
    finally:
        signal.signal(signal.SIGTERM, before)


@linux_only
def test_shared_memory_is_bounded_and_not_in_dev_shm():
    gc.collect()
    before = arenas()
    with MultiThreadedAugmenter(Numbered(), None, 2, num_cached_per_queue=2) as stream:
        for _ in itertools.islice(stream, 50):
            assert arenas() - before <= 2 * (2 + 1)
        hoard = list(itertools.islice(stream, 50))
        assert arenas() - before <= 2 * (2 + 4)
        for child in multiprocessing.active_children():
            mapped = Path(f"/proc/{child.pid}/maps").read_text().splitlines()
            assert all("/memfd:" in line for line in mapped if "patchmill-batch" in line)
    del hoard, _
    assert arenas() == before


@pytest.mark.thorough
@linux_only
def test_memory_descriptors_and_threads_level_off():
    def usage():
        processes = [
            psutil.Process(),
            *(psutil.Process(c.pid) for c in multiprocessing.active_children()),
        ]
        counts = [(process.num_fds(), process.num_threads()) for process in processes]
        return sorted(counts), sum(process.memory_info().rss for process in processes)

    def open_and_drop(times):
        for _ in range(times):
            next(MultiThreadedAugmenter(Numbered(), None, 2))
        return usage()

    gc.collect()
    first, last = open_and_drop(3), open_and_drop(50)
    assert last[0] == first[0]
    assert last[1] < first[1] + 2**24
    with MultiThreadedAugmenter(Numbered(2), None, 2) as stream:
        marks = [(sum(1 for _ in itertools.islice(stream, n)), usage())[1] for n in (500, 20_000)]
    assert marks[1][0] == marks[0][0]
    assert marks[1][1] < marks[0][1] + 2**23
