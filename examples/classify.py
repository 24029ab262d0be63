"""Name what a photo shows: python classify.py PHOTO

Fetches a pretrained ResNet-18 from the Hugging Face hub (pip install huggingface_hub safetensors). The hub
has it as bare weights, so `resnet18` wires them into an ONNX graph. With an ONNX file, skip that part.
"""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import lanewise


def resnet18(weights):
    nodes = []

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(x, layer, norm, stride=1):
        padding = weights[f"{layer}.weight"].shape[-1] // 2
        x = node("Conv", x, f"{layer}.weight", strides=[stride] * 2, pads=[padding] * 4)
        statistics = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return node("BatchNormalization", x, *statistics)

    x = node("Relu", conv("image", "conv1", "bn1", stride=2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in [f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)]:
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = node("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = conv(y, f"{block}.conv2", f"{block}.bn2")
        shortcut = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride) if stride == 2 else x
        x = node("Relu", node("Add", y, shortcut))
    x = node("Flatten", node("GlobalAveragePool", x))
    x = node("Softmax", node("Gemm", x, "fc.weight", "fc.bias", transB=1))
    takes = helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, 224, 224))
    gives = helper.make_tensor_value_info(x, TensorProto.FLOAT, (1, 1000))
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "resnet18", [takes], [gives], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


if len(sys.argv) != 2:
    sys.exit(__doc__)
photo = ImageOps.exif_transpose(Image.open(sys.argv[1])).convert("RGB")
network = resnet18(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
imagenet = lanewise.Preprocess(
    "rgb", mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375), fit="crop", antialias=True
)
with lanewise.load(network, preprocess=imagenet) as model:
    (chances,) = model(np.asarray(photo))

labels = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]
for index in np.argsort(-chances)[:3]:
    print(f"{chances[index]:4.0%}  {labels[str(index)]}")
