"""Write medical files as users have them."""

import locale

import numpy as np
import SimpleITK as sitk
from PIL import Image


def write_image(path, array, spacing=(1.0, 1.0, 2.0), origin=(5.0, -7.0, 11.0), direction=None):
    """Save an array (z, y, x), or (c, z, y, x) as a 4D image."""

    def image_of(volume):
        image = sitk.GetImageFromArray(volume)
        image.SetSpacing(spacing)
        image.SetOrigin(origin)
        image.SetDirection(direction or image.GetDirection())
        return image

    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(
        image_of(array) if array.ndim == 3 else sitk.JoinSeries([*map(image_of, array)]), path
    )


def write_dicom(folder, volume, depths=None, series="1.2.3", patient="P1", modality="CT"):
    """Save slices 5 mm thick and 2.5 mm apart, under names in no order."""
    folder.mkdir(parents=True, exist_ok=True)
    language = locale.setlocale(locale.LC_ALL)
    names = np.random.default_rng(0).permutation(len(volume))
    for index, plane in enumerate(volume.astype(np.int16)):
        image = sitk.GetImageFromArray(plane[None])[:, :, 0]
        tags = {
            "0008|0016": "1.2.840.10008.5.1.4.1.1.2",
            "0008|0018": f"{series}.{index + 1}",
            "0008|0060": modality,
            "0010|0020": patient,
            "0018|0050": "5",
            "0020|000d": "1.2",
            "0020|000e": series,
            "0020|0013": str(names[index]),
            "0020|0032": f"0\\0\\{2.5 * index if depths is None else depths[index]}",
            "0020|0037": "1\\0\\0\\0\\1\\0",
        }
        for tag, value in tags.items():
            image.SetMetaData(tag, value)
        writer = sitk.ImageFileWriter()
        writer.KeepOriginalImageUIDOn()
        writer.SetFileName(str(folder / f"{series}-{names[index]}.dcm"))
        writer.Execute(image)
    # ITK's DICOM writer leaves the process in the C locale.
    locale.setlocale(locale.LC_ALL, language)


def write_picture(path, values, **options):
    """Save (y, x) or (y, x, c) with Pillow."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (values if isinstance(values, Image.Image) else Image.fromarray(values)).save(path, **options)
