"""Blur everything but the person: python blur_background.py MODEL PHOTO OUT.png

MODEL is MediaPipe's selfie_segmentation.tflite, which takes RGB from 0 to 1 and gives a mask.
"""

import os
import sys

import numpy as np
from PIL import Image, ImageFilter, ImageOps

import lanewise

if len(sys.argv) != 4:
    sys.exit(__doc__)
if os.path.exists(sys.argv[3]) and os.path.samefile(sys.argv[2], sys.argv[3]):
    sys.exit("The result would replace the photo. Choose another name for it.")
photo = ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB")

unit = lanewise.Preprocess("rgb", mean=0, std=255, antialias=True)
with lanewise.load(sys.argv[1], preprocess=unit) as model:
    person = model(np.asarray(photo))

mask = Image.fromarray(np.rint(person[0, :, :, 0] * 255).astype(np.uint8)).resize(photo.size)
blurred = photo.filter(ImageFilter.GaussianBlur(max(photo.size) / 60))
Image.composite(photo, blurred, mask).save(sys.argv[3])
