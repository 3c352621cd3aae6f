#!/usr/bin/env bash
# The hardware check: the GPU's tests on GPU 0, and then time and memory beside PyTorch.
# It needs no network: only Python with torch, numpy and onnx, and Go with this module's
# dependencies. For a machine without Go, run `bench/gpu.sh build` elsewhere and bring build/.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${EBB_PYTHON:-python3}

if command -v go >/dev/null; then
  export CGO_ENABLED=0
  go build -ldflags=-s -tags cuda -o build/ebb ./cmd/ebb
  go test -c -ldflags=-s -o build/gpu.test ./internal/device/gpu
fi
[ "${1:-}" != build ] || exit 0

# PyTorch's packages bring NVRTC and cuBLAS, so both sides use the same ones.
bundled=$("$python" -c 'import glob, site; print(":".join(f for s in site.getsitepackages() for f in glob.glob(s + "/nvidia/*/lib")))')
export EBB_CUDA_PATH=${EBB_CUDA_PATH:-$bundled}

nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || true
EBB_TEST_GPU=1 build/gpu.test -test.failfast
"$python" bench/against_pytorch.py build/ebb resnet50 bert_base transformer --device cuda
