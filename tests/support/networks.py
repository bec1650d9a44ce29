"""Small networks, and tasks for them."""

import numpy as np
import torch
from torch import nn

from ccbm.controller.network import Network
from ccbm.controller.state import NetworkImages
from ccbm.data.preprocessing import Preprocessing
from tests.support.photos import COLOURS, photo

PLAIN = Preprocessing(size=8, mode="squash", interpolation="bicubic", mean=(0.5,) * 3, std=(0.25,) * 3)


class Residual(nn.Module):
    """A stem, then one block whose skip connection is the identity and one whose skip is a 1 x 1 convolution."""

    def __init__(self, width=4):
        super().__init__()
        self.stem, self.a1, self.a2, self.b1 = (nn.Conv2d(n, width, 3, padding=1) for n in (3, width, width, width))
        self.skip, self.stem_norm, self.b_norm = (
            nn.Conv2d(width, width, 1),
            nn.BatchNorm2d(width),
            nn.BatchNorm2d(width),
        )

    def forward(self, x):
        x = self.stem_norm(self.stem(x)).relu()
        x = torch.relu(x + self.a2(self.a1(x).relu()))
        return torch.relu(self.b_norm(self.b1(x)) + self.skip(x))


def small_network():
    torch.manual_seed(0)
    return Network(Residual(12), PLAIN)


def task_images(labels, count=16):
    names = [list(COLOURS)[label] for label in labels]
    pixels = np.stack([photo(name, index, (8, 8)) for name in names for index in range(count)])
    return NetworkImages(pixels, np.repeat(labels, count), np.zeros((len(pixels), 1), "f"))
