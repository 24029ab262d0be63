#!/bin/sh
# Makes .venv-benchmarks, which holds lanewise, the other engines, and PyTorch to export the architectures;
# and .venv-exports, which exports the recent models. Ultralytics is AGPL: it and its exports are only measured.
# The web suite also needs the programs chromium, node and npm, and installs its rivals on first use.
set -eu
cd "$(dirname "$0")/.."
python3 -m venv .venv-benchmarks
pip=.venv-benchmarks/bin/pip
$pip install -e . backports.strenum flatbuffers huggingface_hub packaging py-cpuinfo pyyaml safetensors tqdm \
    opencv-python-headless playwright psutil pyclipper pytest shapely six torch==2.13.0
$pip install --no-deps -r benchmarks/requirements.txt

python3 -m venv .venv-exports
pip=.venv-exports/bin/pip
$pip install torch==2.13.0 huggingface_hub matplotlib onnx onnxruntime opencv-python-headless pillow polars \
    psutil pyyaml regex requests safetensors scipy tqdm typer
$pip install --no-deps 'torchvision==0.28.*' 'tokenizers==0.23.*' timm transformers ultralytics ultralytics-thop
