"""The camera's frames, and what each model of the frames suite needs before and after its network."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.inputs import PHOTOS, Feeds

WIDTH, HEIGHT = 1920, 1080
FILL = 114  # of a letterbox
OVERLAP = 0.45
_TILE, _COLUMNS, _ROWS = (720, 540), 4, 3  # of the wall of photos


@dataclass(frozen=True)
class Recipe:
    size: tuple[int, int]  # the width and height of the model's input
    mean: tuple[float, ...] | None = None  # None if the model takes bytes
    std: tuple[float, ...] | None = None
    order: str = "rgb"
    fit: str = "stretch"
    align: str | None = None  # of a letterbox
    channels_first: bool = True
    head: str | None = None  # of a detector that ends in boxes
    score: float = 0.25
    file: str | None = None  # that races in place of the published one

    @property
    def columns(self) -> slice:
        """Those of the frame that the model sees. Every input is narrower in shape than the frame."""
        seen = round(HEIGHT * self.size[0] / self.size[1]) if self.fit == "crop" else WIDTH
        return slice((WIDTH - seen) // 2, (WIDTH - seen) // 2 + seen)

    @property
    def resized(self) -> tuple[int, int]:
        """The size that those columns get: the input's, less a letterbox's bars."""
        width, height = self.size
        return width, round(HEIGHT * width / WIDTH) if self.fit == "letterbox" else height

    @property
    def rows(self) -> slice:
        """Those of the input that show the frame."""
        top = (self.size[1] - self.resized[1]) // 2 if self.align == "centre" else 0
        return slice(top, top + self.resized[1])


RECIPES = {
    "ultraface_rfb320@1080p": Recipe((320, 240), (127,), (128,), file="ultraface_rfb320_frozen"),
    "yolox_nano@1080p": Recipe(
        (416, 416), (0,), (1,), order="bgr", fit="letterbox", align="top-left", head="yolox"
    ),
    # Its weights are seeded. At this score it has about as many candidates as the trained YOLOX.
    "yolov8n@1080p": Recipe(
        (640, 640), (0,), (255,), fit="letterbox", align="centre", head="yolov8", score=0.12
    ),
    "mobilenetv2_100@1080p": Recipe(
        (224, 224), (123.675, 116.28, 103.53), (58.395, 57.12, 57.375), fit="crop"
    ),
    "mp_selfie@1080p": Recipe((256, 256), (0,), (255,), channels_first=False),
    "ssd_mobilenet_v1_u8@1080p": Recipe((300, 300), channels_first=False, head="ssd"),
}


@dataclass(frozen=True)
class Frames:
    """BGR views of a wall of photos, each from a new place. A number gives the same one in every process."""

    photos: Path
    name: str  # of the input that they replace

    def __getitem__(self, number: int) -> Feeds:
        wall = _wall(self.photos)
        top, left = np.random.default_rng(number).integers(np.subtract(wall.shape[:2], (HEIGHT, WIDTH)))
        return {self.name: wall[top : top + HEIGHT, left : left + WIDTH]}


@cache
def _wall(photos: Path) -> np.ndarray:
    pictures = [Image.open(photos / f"{name}.png").convert("RGB") for name in PHOTOS]
    tiles = [np.array(ImageOps.fit(picture, _TILE, centering=(0.5, 0)))[..., ::-1] for picture in pictures]
    rows = [[tiles[(row + column) % len(tiles)] for column in range(_COLUMNS)] for row in range(_ROWS)]
    return np.ascontiguousarray(np.vstack([np.hstack(row) for row in rows]))
