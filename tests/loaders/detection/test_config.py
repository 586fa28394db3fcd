import pytest

from patchmill.datasets import lidc, toy
from patchmill.utils.errors import InputError


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"batchsize": 3}, "batchsize=3: there is no such setting"),
        ({"dim": 2, "patch_size": (8, 8, 8)}, "patch_size"),
        ({"patch_size": (8,)}, "patch_size"),
        ({"dim": 4}, "dim"),
        ({"p_fg": 1.5}, "p_fg"),
        ({"fold": 5}, "fold"),
        ({"pre_crop_size": (8, 8, 8)}, "pre_crop_size"),
        ({"crop_margin": 4}, "crop_margin"),
        ({"balance_target": "rg_bin_targets"}, "balance_target"),
        ({"da_kwargs": {"rotation": 1}}, "da_kwargs has no entry rotation"),
        ({"da_kwargs": {"scale": (2, 1)}}, "scale"),
        ({"fold": 1, "val_data_dir": "x"}, "fold or val_data_dir"),
    ],
)
def test_a_bad_setting_is_named(settings, named):
    with pytest.raises(InputError, match=named):
        toy.Config(data_dir="store", **settings)


def test_settings_are_immutable_and_defaults_follow_changes():
    cf = lidc.Config(data_dir="store")
    assert (cf.patch_size, cf.batch_size, cf.crop_margin) == ((160, 160, 96), 8, (20, 20, 12))
    flat = cf.replace(dim=2)
    assert (flat.patch_size, flat.batch_size, flat.merge_2D_to_3D_preds) == ((320, 320), 20, True)
    with pytest.raises(ValueError, match="frozen"):
        cf.dim = 2


def test_toml_entries_reach_the_transforms(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text(
        'data_dir = "x"\npatch_size = [8, 9]\n[da_kwargs]\nmirror_axes = [0]\norder_seg = 1'
    )
    mirror, spatial = toy.Config.from_toml(path).own_augmentation()
    assert (mirror.axes, spatial.order_seg, spatial.patch_size) == ((0,), 1, (8, 9))
    path.write_text("dim = ")
    with pytest.raises(InputError, match=r"settings\.toml"):
        toy.Config.from_toml(path)
