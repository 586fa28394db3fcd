import contextlib
import itertools
import json
import os
from unittest import mock

import numpy as np
import pytest

from patchmill.loaders import MultiThreadedAugmenter, SingleThreadedAugmenter
from patchmill.loaders.jobs import Outcome
from tests.support import Numbered, fingerprint, finish, start_script

torch = pytest.importorskip("torch")
pytorch = pytest.importorskip("patchmill.loaders.pytorch")


def test_tensors_share_the_arrays_memory():
    batch = {"data": np.zeros((1, 1, 4, 4), "f4"), "bb_target": [np.ones((2, 4))], "pid": ["a"]}
    tensors = pytorch.as_tensors(batch)
    assert tensors["data"].data_ptr() == batch["data"].ctypes.data
    assert tensors["bb_target"][0].data_ptr() == batch["bb_target"][0].ctypes.data
    assert tensors["pid"] == ["a"]


@pytest.mark.parametrize(
    "options", [{"tensors": True}, {"tensors": True, "pin_memory": True}, {"device": "cpu"}]
)
def test_kept_tensors_stay_whole_and_the_state_counts_delivered_batches(options):
    with MultiThreadedAugmenter(Numbered(length=20), None, 2, **options) as stream:
        kept = list(itertools.islice(stream, 12))
        assert stream.state_dict()["position"] == 12
    assert all(isinstance(batch["data"], torch.Tensor) for batch in kept)
    assert list(map(fingerprint, kept)) == list(map(fingerprint, Numbered(length=20)))[:12]


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_batches_arrive_on_the_device(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with MultiThreadedAugmenter(Numbered(length=9), None, 2, device=device) as stream:
        batches = list(stream)
    assert [(b["number"], b["data"].device.type) for b in batches] == [
        (n, device) for n in range(9)
    ]
    if device == "cuda":
        assert list(map(fingerprint, batches)) == list(map(fingerprint, Numbered(length=9)))


def test_torch_randomness_in_a_step_is_seeded_and_restored():
    def step(**batch):
        return {"noise": torch.rand(9000)}

    before = torch.get_rng_state()
    local = SingleThreadedAugmenter(Numbered(length=4), step)
    with MultiThreadedAugmenter(Numbered(length=4), step, 2) as stream:
        assert all(torch.equal(a["noise"], b["noise"]) for a, b in zip(stream, local, strict=True))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataloader_delivers_the_same_epochs(workers):
    stream = MultiThreadedAugmenter(Numbered(), None, 1, batches_per_epoch=5)
    loader = torch.utils.data.DataLoader(pytorch.TorchDataset(stream), None, num_workers=workers)
    seen = [fingerprint(batch) for _ in range(2) for batch in loader]
    assert seen == [fingerprint(stream.batch(n)) for n in range(2 * len(loader))]


def test_two_gloo_ranks_share_the_work(tmp_path, toy_store, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if os.uname().sysname == "Linux" else "lo0")
    source = f"""
        import json, sys, torch.distributed as dist
        from patchmill.datasets import toy

        dist.init_process_group("gloo", init_method={(tmp_path / "meet").as_uri()!r},
                                rank=int(sys.argv[1]), world_size=2)
        cf = toy.Config(data_dir={str(toy_store)!r}, n_cv_splits=2, select_prototype_subset=19,
                        fold=1, batch_size=3, n_workers=1)
        found = toy.get_train_generators(cf)
        mine = dict(train=[float(next(found["train"])["data"].sum()) for _ in range(3)],
                    sampled=[pid for batch in found["val_sampling"] for pid in batch["pid"]],
                    patients=[batch["pid"][0] for batch in found["val_patient"]],
                    all=found["val_patient"].dataset.pids)
        dist.all_gather_object(both := [None, None], mine)
        print(json.dumps(both))
    """
    ranks = [start_script(tmp_path, source, arguments=[rank]) for rank in "01"]
    outputs = [finish(rank, 120) for rank in ranks]
    assert [code for code, _, _ in outputs] == [0, 0], outputs
    first, second = json.loads(outputs[0][1].splitlines()[-1])
    assert not {*first["train"]} & {*second["train"]}
    for key in ("sampled", "patients"):
        assert first[key]
        assert sorted(first[key] + second[key]) == first["all"]


@pytest.mark.parametrize("workers", range(5))
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_dataloader_with_a_distributed_sampler_loses_nothing(workers, ranks):
    data, found = [{"id": n} for n in range(12)], [[], []]
    for rank in range(ranks):
        sampler = torch.utils.data.DistributedSampler(data, ranks, rank)
        loader = torch.utils.data.DataLoader(data, 2, sampler=sampler, num_workers=rank)
        with MultiThreadedAugmenter(loader, dict, workers, shard=(rank, ranks)) as stream:
            next(iter(stream))
            for epoch, ids in enumerate(found):
                sampler.set_epoch(epoch)
                mine = [int(n) for batch in stream for n in batch["id"]]
                assert (mine, len(stream)) == (list(sampler), len(loader))
                ids += mine
    assert sorted(found[0]) == sorted(found[1]) == list(range(12))


def test_a_steps_own_torch_generator_is_seeded():
    generator = torch.Generator()

    def step(**batch):
        return {"draw": float(torch.rand(1, generator=generator))}

    with MultiThreadedAugmenter(Numbered(0.01, length=6), step, 3) as stream:
        assert len({batch["draw"] for _ in range(2) for batch in stream}) == 12


def test_items_of_any_form_become_tensors():
    items = [(np.ones(2), {"inner": [np.ones(3)]})]
    ((first, second),) = SingleThreadedAugmenter(items, None, tensors=True)
    assert (first.numel(), second["inner"][0].numel()) == (2, 3)


def test_pinning_leaves_the_current_gpu_as_it_was(monkeypatch):
    current, pinned_on = ["cuda:0"], []

    @contextlib.contextmanager
    def on_device(device):
        current.append(device)
        yield
        current.pop()

    stream = mock.Mock(device="cuda:1")
    fake = mock.MagicMock(device=on_device, set_device=current.append, Stream=lambda _: stream)
    monkeypatch.setattr(torch, "cuda", fake)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: pinned_on.append(current[-1]))
    pytorch.Delivery(True, True, "cuda:1").prepare(Outcome({"data": np.ones(2)}))
    assert (pinned_on, current) == (["cuda:1"], ["cuda:0"])


@pytest.mark.parametrize(("device", "dtype"), [("mps", "float32"), ("cpu", "float64")])
def test_apples_gpu_is_sent_no_doubles(monkeypatch, device, dtype):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: tensor)
    batch = next(SingleThreadedAugmenter([{"spacing": np.ones(3)}], None, device=device))
    assert batch["spacing"].dtype == getattr(torch, dtype)
