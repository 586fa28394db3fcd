import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchmill.datasets import salt
from patchmill.loaders.splits import make_parts, split
from patchmill.utils.errors import InputError
from tests.samples import configure

MOVIES = [f"m{n // 2}_t{n % 2}" for n in range(10)]


def split_of(setup, root, **changes):
    module, cf = configure(setup, root, **changes)
    return split(module.Dataset(cf))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 3)), min_size=5), st.integers(2, 5))
def test_parts_are_even_in_each_stratum_and_keep_groups_whole(people, count):
    groups = {f"{n}-{v}": str(n) for n, (_, visits) in enumerate(people) for v in range(visits)}
    strata = {str(n): stratum for n, (stratum, _) in enumerate(people)}
    parts = make_parts(groups, strata, count, 0)
    assert sorted(pid for part in parts for pid in part) == sorted(groups)
    members = [{groups[pid] for pid in part} for part in parts]
    assert sum(map(len, members)) == len(people)
    for stratum in range(3):
        sizes = [sum(strata[group] == stratum for group in part) for part in members]
        assert max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize(
    ("setup", "names", "ending"),
    [("volumes", [f"case_{n}" for n in range(10)], ""), ("microscopy", MOVIES, ".bmp")],
)
def test_nnunets_splits_are_followed(inputs, tmp_path, setup, names, ending):
    path = tmp_path / "splits_final.json"
    folds = [{"train": names[2:], "val": names[:2]}, {"train": names[:6], "val": names[:6:-1]}]
    path.write_text(json.dumps(folds))
    pids = [name + ending for name in names]
    assert split_of(setup, inputs, splits_file=path) == (pids[2:], pids[:2], [])
    assert split_of(setup, inputs, splits_file=path, fold=1) == (pids[:6], pids[7:], [])
    with pytest.raises(InputError, match="has 2 folds, so there is no fold=7"):
        split_of(setup, inputs, splits_file=path, fold=7)
    path.write_text(json.dumps([{"train": [*names, "other"], "val": names[:1]}]))
    with pytest.raises(InputError, match=f"lack: other\n.*twice: {pids[0]}"):
        split_of(setup, inputs, splits_file=path)


def test_a_splits_file_may_not_divide_a_movie(inputs, tmp_path):
    (path := tmp_path / "own.json").write_text(
        json.dumps([{"train": MOVIES[1:], "val": MOVIES[:1]}])
    )
    with pytest.raises(InputError, match="several parts: m0"):
        split_of("salt", inputs, splits_file=path, fold=0, group_pattern="m.")


def test_a_fraction_validates_whole_groups_in_a_store_too(inputs):
    train, val, test = split_of("lidc", inputs, val_fraction=0.4)
    assert (len(train), len(val), test) == (6, 4, [])
    assert len({pid[:2] for pid in val}) == 2


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("pid,group\nm0_t0,a\n", "gives no group for m0_t1.bmp"),
        ("pid,group\nm0_t0,a\nm0_t0.bmp,b\n", "row 3: m0_t0.bmp is in a already"),
        ("picture,group\nm0_t0,a\n", "needs a column pid"),
    ],
)
def test_faults_in_a_table_of_groups_are_named(inputs, tmp_path, table, message):
    (tmp_path / "groups.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        split_of("salt", inputs, group_table=tmp_path / "groups.csv")


def test_a_pattern_must_fit_every_file(inputs):
    with pytest.raises(InputError, match=r"not found in m4_t0\.bmp, m4_t1\.bmp"):
        split_of("salt", inputs, group_pattern="m[0-3]")
    with pytest.raises(InputError, match="no regular expression"):
        split_of("salt", inputs, group_pattern="(")


def test_salts_own_words_are_synonyms():
    cf = salt.Config(data_dir="", n_splits=4, idx_kfold=3)
    assert (cf.n_cv_splits, cf.fold, cf.replace(idx_kfold=1).fold) == (4, 3, 1)
    assert cf.replace(fold=2).idx_kfold == 2
    with pytest.raises(InputError, match="idx_kfold is another name for fold"):
        salt.Config(data_dir="", fold=1, idx_kfold=2)


def test_each_fold_keeps_its_own_statistics(inputs, tmp_path):
    module, cf = configure("stacks", inputs, exp_dir=tmp_path)
    trained = [
        next(module.get_train_generators(cf.replace(fold=fold))["train"])["normalisation"][0]
        for fold in (0, 1)
    ]
    assert trained[0].tolist() != trained[1].tolist()
    elsewhere = cf.replace(data_dir=tmp_path / "gone", test_data_dir=inputs / "stacks")
    for fold, expected in enumerate(trained):
        batch = next(module.get_test_generator(elsewhere.replace(fold=fold))["test"])
        assert batch["normalisation"][0].tolist() == expected.tolist()
    with pytest.raises(InputError, match="testing needs the statistics"):
        module.get_test_generator(elsewhere.replace(fold=2))


def test_settings_that_a_split_cannot_honour_are_refused(inputs, tmp_path):
    (path := tmp_path / "own.json").write_text(json.dumps([{"train": MOVIES, "val": []}]))
    for settings, message in [
        ({"test_part": True}, "test_part needs a fold"),
        ({"test_part": True, "splits_file": path}, "have no test part"),
        ({"group_pattern": "m"}, "all cases are in the group m"),
    ]:
        with pytest.raises(InputError, match=message):
            split_of("microscopy", inputs, **settings)


@pytest.mark.parametrize("name", ["splits.json", "inputs.json", "normalisation.json"])
def test_files_of_a_later_release_are_refused(inputs, tmp_path, name):
    pooled = {"normalisation": "zscore", "application_mode": "dataset"}
    module, cf = configure("microscopy", inputs, exp_dir=tmp_path, fold=0, **pooled)
    module.get_train_generators(cf)
    saved = json.loads((tmp_path / name).read_text())
    (tmp_path / name).write_text(json.dumps(saved | {"version": 9}))
    with pytest.raises(InputError, match=f"{name} has version 9: upgrade"):
        module.get_test_generator(cf)
