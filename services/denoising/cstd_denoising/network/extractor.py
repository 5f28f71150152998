"""The texture extractor TE: the features by which two images are matched."""

import torch
from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def imagenet_input(image: Tensor) -> Tensor:
    """Grey (B, 1, H, W) in 0..1 as the (B, 3, H, W) that ImageNet's networks expect."""
    mean, std = (image.new_tensor(v)[:, None, None] for v in (IMAGENET_MEAN, IMAGENET_STD))
    return ((image - mean) / std).contiguous(memory_format=torch.channels_last)


class VggExtractor(nn.Module):
    """VGG as far as relu3_1, with torchvision's layer names so that its weights load."""

    TAPS = (1, 6, 11)  # relu1_1, relu2_1, relu3_1

    def __init__(self, channels: tuple[int, int, int]) -> None:
        super().__init__()
        full, half, quarter = channels
        self.features = nn.Sequential(
            *(nn.Conv2d(3, full, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(full, full, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(full, half, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(half, half, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(half, quarter, 3, padding=1), nn.ReLU()),
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        """(B, 1, H, W) to [(B, C1, H, W), (B, C2, H/2, W/2), (B, C3, H/4, W/4)]."""
        x, textures = imagenet_input(image), []
        for n, layer in enumerate(self.features):
            x = layer(x)
            if n in self.TAPS:
                textures.append(x)
        return textures


class SlimExtractor(nn.Module):
    """One convolution a scale. A quarter-scale feature sees about what a 3×3 patch there covers."""

    def __init__(self) -> None:
        super().__init__()
        self.full = nn.Conv2d(1, 4, 3, padding=1)
        self.halve = nn.Conv2d(4, 16, 4, stride=2, padding=1)
        self.quarter = nn.Conv2d(16, 32, 4, stride=2, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        """(B, 1, H, W) to (B, 32, H/4, W/4)."""
        full = self.full(4 * (image - 0.4)).contiguous(memory_format=torch.channels_last)
        quarter: Tensor = self.quarter(self.halve(full).relu())
        return quarter
