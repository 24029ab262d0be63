"""Score a folder of pictures on Dask: python score_on_dask.py MODEL FOLDER [SCHEDULER]

MODEL is a classifier that takes one float32 NCHW picture of a fixed size, normalised for ImageNet. Needs
`pip install "dask[distributed]"`. Without a scheduler's address, two workers start on this machine.
Workers need lanewise and Pillow, but neither the model's file nor the folder.
"""

import io
import sys
from pathlib import Path

import numpy as np
from dask.distributed import Client, LocalCluster
from PIL import Image, ImageOps

import lanewise


def best_class(contents, model):
    _, _, height, width = model.inputs[0].shape
    photo = ImageOps.exif_transpose(Image.open(io.BytesIO(contents))).convert("RGB")
    pixels = np.asarray(ImageOps.fit(photo, (width, height))) / 255
    pixels = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    scores = model(pixels.transpose(2, 0, 1)[None].astype(np.float32)).ravel()
    return int(scores.argmax()), float(scores.max())


def main(model_file, folder, scheduler=None):
    # Dask already runs a task on each core.
    model = lanewise.load(model_file, threads=1)
    suffixes = Image.registered_extensions()
    paths = sorted(path for path in Path(folder).iterdir() if path.suffix.lower() in suffixes)
    cluster = scheduler or LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with Client(cluster) as client:
        # Pickled once. Each worker compiles it for its own processor, and its threads share it.
        everywhere = client.scatter(model, broadcast=True)
        results = [client.submit(best_class, path.read_bytes(), everywhere) for path in paths]
        for path, result in zip(paths, results, strict=True):
            error = result.exception()
            print(path.name, *(["failed:", error] if error else result.result()))
    if not scheduler:
        cluster.close()


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
