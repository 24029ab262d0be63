"""The layouts and functions in plain NumPy, sharing nothing with the product. Images are NCHW."""

import itertools
import re

import numpy as np

LAYOUTS = ["NCHW", "NHWC", "NWHC", "NHWC4", "NHWC8", "NHWC16", "NC4HW4", "NC8HW8", "NC16HW16", "C8HWN8"]


def packed(image, layout, spare=0.0):
    block = int(re.search(r"\d+|$", layout)[0] or 1)
    image = np.pad(image, [(0, 0), (0, -image.shape[1] % block), (0, 0), (0, 0)], constant_values=spare)
    if layout.startswith(("NHWC", "NWHC", "NCHW")):
        order = ["NCHW".index(axis) for axis in layout[:4]]
    else:
        image = image.reshape(len(image), image.shape[1] // block, block, *image.shape[2:])
        order = (1, 3, 4, 0, 2) if layout == "C8HWN8" else (0, 1, 3, 4, 2)
    return np.ascontiguousarray(image.transpose(order), np.float32)


def same_padding(size, kernel, stride, dilation=(1, 1)):
    axes = zip(size, kernel, stride, dilation, strict=True)
    totals = [max((n - 1) // s * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes]
    return [(total // 2, total - total // 2) for total in totals]


def windows(x, kernel, stride, padding, dilation=(1, 1), fill=0.0):
    """(N, C, output rows, output columns, kh, kw)"""
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *padding], constant_values=fill)
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(x, span, (2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv(x, weight, bias, stride, padding, dilation, groups):
    inputs = np.split(windows(x, weight.shape[2:], stride, padding, dilation), groups, 1)
    pairs = zip(inputs, np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,ocij->noyx", *pair) for pair in pairs], 1) + bias[:, None, None]


def conv_transpose(x, weight, bias, stride, padding, dilation, groups, output_padding):
    """Zeros between the pixels, a full convolution with the flipped filter, then the crop."""
    spread = np.zeros((*x.shape[:2], *[(n - 1) * s + 1 for n, s in zip(x.shape[2:], stride, strict=True)]))
    spread[:, :, :: stride[0], :: stride[1]] = x
    flipped = np.concatenate([part.swapaxes(0, 1) for part in np.split(weight, groups)])[..., ::-1, ::-1]
    reach = (np.array(weight.shape[2:]) - 1) * dilation
    full = conv(spread, flipped, bias, (1, 1), np.c_[reach, reach + output_padding], dilation, groups)
    (top, bottom), (left, right) = padding
    return full[:, :, top : full.shape[2] - bottom, left : full.shape[3] - right]


def pool(x, reduce, kernel, stride, padding, ceil_mode, count_padding):
    """Window by window, with PyTorch's rule for `ceil_mode`."""
    starts = []
    for size, taps, step, (before, after) in zip(x.shape[2:], kernel, stride, padding, strict=True):
        last = size + before + after - taps
        starts.append([s for s in range(0, last + (step if ceil_mode else 1), step) if s < size + before])
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *padding], constant_values=0 if count_padding else np.nan)
    cells = [
        reduce(x[..., i : i + kernel[0], j : j + kernel[1]], (2, 3)) for i, j in itertools.product(*starts)
    ]
    return np.stack(cells, -1).reshape(*x.shape[:2], *map(len, starts))


def space_to_batch(x, block, padding):
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    return np.concatenate([x[:, :, i :: block[0], j :: block[1]] for i, j in np.ndindex(*block)])


def im2col(x, kernel, stride, padding, dilation):
    patches = windows(x, kernel, stride, padding, dilation).transpose(0, 2, 3, 4, 5, 1)
    return patches.reshape(len(x), patches.shape[1] * patches.shape[2], -1).astype(np.float32)
