"""CornerNet's colour jitter and lighting noise (Law and Deng, 2018), which LSTR uses.

Nothing is clipped, so these steps and the normalising add up to one affine map of a pixel's bytes.
"""

import math
from random import Random

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vitrail_core.images import Pixels
from vitrail_core.pieces import pieces
from vitrail_core.preprocessing import Normalisation

GREY = np.array([0.299, 0.587, 0.114])
# COCO's principal components of colour, one a column, times their eigenvalues.
LIGHTING = np.array(
    [
        [-0.56089297, 0.71832671, 0.41158938],
        [-0.5832747, 0.00994535, -0.81221408],
        [-0.58752847, -0.69563484, 0.41340352],
    ]
) * [0.2141788, 0.01817699, 0.00341571]
STEPS = ("brightness", "contrast", "saturation")


def draw_colour_map(
    rng: Random, image: Pixels, strength: float, lighting: float, normalisation: Normalisation
) -> NDArray[np.float32]:
    """[4, 3]: takes (R, G, B, 1) to the network's input. Each step blends with something of the original image."""
    blends = np.zeros((3, 4, 3))
    blends[STEPS.index("contrast"), 3] = GREY @ cv2.mean(image)[:3]
    blends[STEPS.index("saturation"), :3] = GREY[:, None]
    colour_map = np.eye(4, 3)
    for step in rng.sample(range(len(STEPS)), len(STEPS)):
        factor = 1 + rng.uniform(-strength, strength)
        colour_map = factor * colour_map + (1 - factor) * blends[step]
    colour_map /= 255
    colour_map[3] += LIGHTING @ [rng.gauss(0, lighting) for _ in range(3)] - normalisation.mean
    return (colour_map / normalisation.std).astype(np.float32)


def map_colours(pixels: Tensor, maps: Tensor) -> Tensor:
    """uint8 [B, H, W, 3] and [B, 4, 3] → float [B, H, W, 3]"""
    together = math.gcd(pixels.shape[2], 8)  # a product only three wide would not vectorise
    matrices = torch.kron(torch.eye(together, device=maps.device)[None], maps[:, :3].contiguous())
    shifts = maps[:, 3:].repeat(1, 1, together)
    runs = pixels.view(len(pixels), -1, 3 * together)
    # NumPy asks the system for huge pages. torch does not, and would spend longer on page faults than on the product.
    images = torch.from_numpy(np.empty(runs.shape, np.float32)) if runs.is_cpu else maps.new_empty(runs.shape)
    for piece in pieces(len(runs), runs[0].numel(), runs.device):
        torch.baddbmm(shifts[piece], runs[piece].float(), matrices[piece], out=images[piece])
    return images.view(pixels.shape)
