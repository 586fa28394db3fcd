"""The peers of video and burst. No library has them whole, so each step takes the best one."""

import math

import cv2
import numpy as np
import torch
from PIL import Image

from patchmill.utils import colours

RNG = np.random.default_rng(0)

BLOCK = 16
JUMPS = np.arange(1, 6)

SIDE, FRAMES, SHRINK, JITTER = 130, 8, 4, 8
SHOT, READ = 0.063, 0.014
SIGMA_S, SIGMA_R, COLOUR_SIGMA_RATIO, COLOUR_RANGE_RATIO = 0.5, 0.32, 11, 0.2
TYPICAL_CAMERA = {
    "shot_noise": SHOT,
    "read_noise": READ,
    "denoise": {
        "sigma_s": SIGMA_S,
        "sigma_r": SIGMA_R,
        "color_sigma_ratio": COLOUR_SIGMA_RATIO,
        "color_range_ratio": COLOUR_RANGE_RATIO,
    },
}
"""The medians of the burst data set's default ranges."""

TO_YUV = colours.to_yuv(np.eye(3))
FROM_YUV = np.linalg.inv(TO_YUV)
SRGB_BYTES = np.rint(255 * colours.to_srgb(np.linspace(0, 1, 2**16))).astype(np.uint8)


def resize_with_pillow(planes):
    """All planes in two calls: stacked, they are one image whose rows are resized."""
    for _ in range(2):
        count, height, width = planes.shape
        stack = Image.fromarray(planes.reshape(-1, width))
        stack = stack.resize((BLOCK, count * height), Image.Resampling.BICUBIC)
        planes = np.asarray(stack).reshape(count, height, BLOCK).swapaxes(1, 2)
    return planes


def resize_with_torch(planes):
    planes = torch.from_numpy(planes)[None]
    return torch.nn.functional.interpolate(planes, BLOCK, mode="bicubic", antialias=True)[0].numpy()


RESIZERS = {"Pillow": resize_with_pillow, "torch": resize_with_torch}


class VideoBlocks:
    """Within blocks from a clip (t, y, x, c). The map of activity is summed up beforehand."""

    def __init__(self, clip, scales, resize):
        self.clip = np.ascontiguousarray(np.moveaxis(clip, -1, 0))
        self.scales, self.resize = np.array(scales), resize
        self.activity = np.cumsum(RNG.random(self.clip[0].size))

    def batch(self):
        scales = RNG.choice(self.scales, 10, p=self.scales**2 / (self.scales**2).sum())
        jumps = RNG.choice(JUMPS, 10, p=1 / JUMPS / (1 / JUMPS).sum())
        places = self.activity.searchsorted(RNG.random(10) * self.activity[-1])
        corners = np.transpose(np.unravel_index(places, self.clip.shape[1:]))
        target = np.stack(list(map(self.block, scales, jumps, corners)))
        target = (target / 255).clip(0, 1)
        return {"target": target, "data": (target[:, :, ::2] + target[:, :, 1::2]) / 2}

    def block(self, scale, jump, corner):
        side = math.ceil(BLOCK / scale)
        extent = np.array([BLOCK * jump, side, side])
        corner = np.minimum(corner, self.clip.shape[1:] - extent)
        frames = self.clip[:, *map(slice, corner, corner + extent)]
        planes = frames.reshape(-1, jump, side, side).mean(axis=1, dtype=np.float32)
        block = self.resize(planes) if side != BLOCK else planes
        block = block.reshape(3, BLOCK, BLOCK, BLOCK)
        flips = tuple(axis for axis in (1, 2, 3) if RNG.random() < 0.33)
        return np.rot90(np.flip(block, flips), RNG.integers(4), (2, 3))


def burst_batch(photo):
    """One burst through the default camera, but with OpenCV's cheaper edge-aware demosaic."""
    reach = SIDE * SHRINK
    corners = RNG.integers(JITTER, len(photo) - reach - JITTER, 2)
    corners = corners + RNG.integers(-JITTER, JITTER, (FRAMES, 2))
    windows = (photo[y : y + reach : SHRINK, x : x + reach : SHRINK] for y, x in corners)
    clean = [cv2.LUT(window, colours.LINEAR_BYTES) for window in windows]
    frames = np.stack([develop(frame) for frame in clean])[:, 1:-1, 1:-1]
    data = np.ascontiguousarray(frames.transpose(3, 0, 1, 2))
    return {
        "data": data[None],
        "target": np.ascontiguousarray(clean[0][1:-1, 1:-1].transpose(2, 0, 1))[None],
        "noise_map": np.sqrt(READ**2 + SHOT**2 * data[None, :, 0]),
    }


def develop(light):
    raw = light[..., 1].copy()
    raw[::2, 1::2], raw[1::2, ::2] = light[::2, 1::2, 0], light[1::2, ::2, 2]
    raw += RNG.standard_normal(raw.shape, np.float32) * np.sqrt(READ**2 + SHOT**2 * raw)
    counts = (raw.clip(0, 1) * 2**14).astype(np.uint16)
    rgb = cv2.cvtColor(counts, cv2.COLOR_BayerGRBG2RGB_EA).astype(np.float32)
    y, *chroma = cv2.split(median_of_cross(cv2.transform(rgb, TO_YUV / 2**14)))

    space, reach = SIGMA_S, SIGMA_R / 32
    y = bilateral(np.sqrt(y.clip(0)), space, reach) ** 2
    space, reach = space * COLOUR_SIGMA_RATIO, 2 * reach * COLOUR_RANGE_RATIO
    rgb = cv2.transform(cv2.merge([y, *(bilateral(c, space, reach) for c in chroma)]), FROM_YUV)

    detail = rgb - cv2.GaussianBlur(rgb, (9, 9), 4)
    rgb = (rgb + 0.125 * detail * (np.abs(detail) > 3 / 255)).clip(0, 1)
    encoded = SRGB_BYTES.take((rgb * (2**16 - 1)).astype(np.uint16))
    _, file = cv2.imencode(".jpg", encoded[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 53])
    return cv2.LUT(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB), colours.LINEAR_BYTES)


def bilateral(plane, space, reach):
    return cv2.bilateralFilter(plane, max(5, 2 * math.ceil(3 * space) + 1), reach, space)


def median_of_cross(image):
    padded = cv2.copyMakeBorder(image, 1, 1, 1, 1, cv2.BORDER_REFLECT_101)
    up, down, left, right = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    first = np.maximum(np.minimum(up, down), np.minimum(left, right))
    second = np.minimum(np.maximum(up, down), np.maximum(left, right))
    return image.clip(np.minimum(first, second), np.maximum(first, second))
