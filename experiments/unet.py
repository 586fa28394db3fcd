"""A small U-Net in two or three dimensions."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


class UNet(nn.Module):
    """Each of the `widths` is a level at half the resolution of the one before."""

    def __init__(self, dim: int, channels: int, outputs: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        convolution, norm = (nn.Conv2d, nn.BatchNorm2d) if dim == 2 else (nn.Conv3d, nn.BatchNorm3d)

        def layer(before: int, after: int, stride: int = 1) -> nn.Module:
            return nn.Sequential(
                convolution(before, after, 3, stride, padding=1, bias=False),
                norm(after),
                nn.ReLU(inplace=True),
            )

        levels = list(itertools.pairwise(widths))
        self.first = layer(channels, widths[0])
        self.down = nn.ModuleList(nn.Sequential(layer(a, b, 2), layer(b, b)) for a, b in levels)
        self.narrow = nn.ModuleList(convolution(b, a, 1) for a, b in levels)
        self.up = nn.ModuleList(layer(a, a) for a, _ in levels)
        self.last = convolution(widths[0], outputs, 1)
        # Several times faster on a CPU.
        self.layout = torch.channels_last if dim == 2 else torch.channels_last_3d
        self.to(memory_format=self.layout)

    def forward(self, images: Tensor) -> Tensor:
        skips = [self.first(images.contiguous(memory_format=self.layout))]
        for down in self.down:
            skips.append(down(skips[-1]))
        features = skips.pop()
        for narrow, up, skip in reversed(list(zip(self.narrow, self.up, skips, strict=True))):
            features = up(skip + functional.interpolate(narrow(features), skip.shape[2:]))
        return self.last(features)
