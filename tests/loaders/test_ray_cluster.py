import importlib.util
import itertools
import os
import time

import pytest

from patchmill.datasets import toy
from patchmill.loaders import MultiThreadedAugmenter, SingleThreadedAugmenter
from tests.ray_cluster import local_cluster
from tests.support import ROOT, Numbered, assert_same, fingerprint

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        with local_cluster() as (cluster, add_node):
            add_node()
            yield cluster, add_node


def test_batches_equal_local_ones_and_resume(cluster, toy_store):
    cf = toy.Config(data_dir=toy_store, patch_size=(48, 48, 8))
    parts = toy.BatchGenerator(cf, toy.Dataset(cf)), cf.pipeline(augment=True)
    local = SingleThreadedAugmenter(*parts)
    with MultiThreadedAugmenter(*parts, 2, cluster=cluster[0].address) as remote:
        for _ in range(5):
            assert_same(batch := next(remote), next(local))
        assert batch["data"].flags.writeable
        next(local)
        remote.load_state_dict(local.state_dict())
        assert_same(next(remote), next(local))


def test_errors_keep_their_type(cluster):
    def fail(**batch):
        if batch["number"] == 1:
            raise ZeroDivisionError("bad patient")
        return batch

    with MultiThreadedAugmenter(Numbered(), fail, 1, cluster=cluster[0].address) as remote:
        assert next(remote)["number"] == 0
        with pytest.raises(ZeroDivisionError, match=r"(?s)bad patient.*batch 1 of .*patient1"):
            next(remote)


def test_prefetch_is_bounded(cluster, tmp_path):
    def leave_trace(**batch):
        (tmp_path / str(batch["number"])).touch()
        return batch

    with MultiThreadedAugmenter(
        Numbered(), leave_trace, 2, 2, cluster=cluster[0].address
    ) as remote:
        for taken in range(1, 20):
            next(remote)
            assert taken <= len(list(tmp_path.iterdir())) <= taken + 4


def test_a_lost_node_changes_nothing(cluster):
    cluster, add_node = cluster

    def slowly(**batch):
        time.sleep(0.2)
        return batch

    local = SingleThreadedAugmenter(Numbered(), None)
    with MultiThreadedAugmenter(Numbered(), slowly, 2, cluster=cluster.address) as remote:
        seen = [fingerprint(next(remote))]
        (only_node,) = cluster.worker_nodes
        cluster.remove_node(only_node, allow_graceful=False)
        add_node()
        seen += map(fingerprint, itertools.islice(remote, 9))
        assert remote.stats().restarts > 0
    assert seen == [fingerprint(local.batch(n)) for n in range(10)]
