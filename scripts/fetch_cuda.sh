#!/usr/bin/env bash
# Unpacks NVRTC and the headers of CUDA 12.6 and 13.0 from NVIDIA's wheels into the folder given, for
# the tests that compile for cards that are not here. 12 is laid out as conda does it, 13 as NVIDIA does.
set -euo pipefail
mkdir -p "$1"
cd "$1"

fetch() {
    local name=$1 headers=$2 libraries=$3
    shift 3
    [ -d "$name" ] && return
    rm -rf wheels partial
    python3 -m pip install --quiet --no-deps --no-compile --only-binary=:all: --target wheels "$@"
    mkdir -p "partial/$headers" "partial/$libraries"
    for folder in wheels/nvidia/*/include; do cp -R "$folder/." "partial/$headers"; done
    mv wheels/nvidia/*/lib/libnvrtc{,-builtins}.so* "partial/$libraries"
    ln -s "libnvrtc.so.$name" "partial/$libraries/libnvrtc.so"
    rm -r wheels
    mv partial "$name"
}

fetch 12 "targets/$(uname -m)-linux/include" lib nvidia-cuda-{nvrtc,runtime,cccl,nvcc}-cu12==12.6.*
fetch 13 include lib64 nvidia-cuda-{nvrtc,runtime,cccl,crt}==13.0.*
