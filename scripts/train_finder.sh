#!/usr/bin/env bash
# Makes the weights of the page reader's network anew. Arguments go to `train`.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cargo run --release --example finder_data -- "$work/windows" 930000
cargo run --release -- train --data "$work/windows" --out "$work/run" \
    --conv 16,pool,32,pool,64,64,pool --hidden 128 --augment-strength 0.5 \
    --epochs 56 --lr 0.003 --weight-decay 0.1 --label-smoothing 0 "$@"
cp "$work/run/model.safetensors" src/pictures/finder.safetensors
