"""Draw a box around each face: python face_boxes.py MODEL PHOTO OUT.png

MODEL is YuNet, of fixed or dynamic size, from the onnx/ folder of github.com/ShiqiYu/libfacedetection.train.
"""

import os
import sys

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import lanewise


def candidates(outputs, width):
    """Each cell of three grids proposes one box, as an offset from the cell and the log of a size."""
    for stride in (8, 16, 32):
        scores = np.sqrt(outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"]).ravel()
        for cell in np.flatnonzero(scores > 0.7):
            row, column = divmod(cell, width // stride)
            box = outputs[f"bbox_{stride}"][0, cell]
            centre, half = (box[:2] + np.array([column, row])) * stride, np.exp(box[2:]) * stride / 2
            yield scores[cell], np.concatenate([centre - half, centre + half])


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


if len(sys.argv) != 4:
    sys.exit(__doc__)
if os.path.exists(sys.argv[3]) and os.path.samefile(sys.argv[2], sys.argv[3]):
    sys.exit("The result would replace the photo. Choose another name for it.")
photo = ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB")

with lanewise.load(sys.argv[1]) as model:
    height, width = (extent if isinstance(extent, int) else 640 for extent in model.inputs[0].shape[2:])
    letterboxed = ImageOps.pad(photo, (width, height), centering=(0, 0))
    bgr = np.asarray(letterboxed, np.float32)[..., ::-1]
    outputs = model.run({"input": bgr.transpose(2, 0, 1)[None]})

faces = []
for score, box in sorted(candidates(outputs, width), key=lambda candidate: -candidate[0]):
    box *= max(photo.width / width, photo.height / height)
    if all(overlap(box, face) < 0.3 for face in faces):
        faces.append(box)
        ImageDraw.Draw(photo).rectangle(box.tolist(), outline="lime", width=3)
        print(f"{score:4.0%} ", *box.round().astype(int))
photo.save(sys.argv[3])
