#!/bin/sh
# Makes .venv-benchmarks, which holds lanewise, the other engines, and PyTorch to export the architectures.
set -eu
cd "$(dirname "$0")/.."
python3 -m venv .venv-benchmarks
pip=.venv-benchmarks/bin/pip
$pip install -e . backports.strenum flatbuffers huggingface_hub packaging py-cpuinfo pyyaml safetensors tqdm \
    opencv-python-headless psutil pyclipper shapely six torch==2.13.0
$pip install --no-deps -r benchmarks/requirements.txt
