#!/usr/bin/env bash
# Type-checks the package for macOS and Windows.
# The other systems' standard libraries come from rustup if it has them, and else from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."

targets=(aarch64-apple-darwin x86_64-pc-windows-msvc)

if ! [ -d "$(rustc --print target-libdir --target "${targets[0]}")" ] ||
    ! [ -d "$(rustc --print target-libdir --target "${targets[1]}")" ]; then
    toolchain=$PWD/target/cross/rust
    [ -x "$toolchain/bin/rustc" ] ||
        micromamba create --quiet --yes --prefix "$toolchain" --channel conda-forge rust=1.96 "${targets[@]/#/rust-std-}"
    export PATH=$toolchain/bin:$PATH
fi

# A check links nothing, so the C compiler and the archiver need only create their output files.
mkdir -p target/cross
cat >target/cross/touch-output <<'SCRIPT'
#!/bin/sh
for argument; do
    case $argument in
    -Fo* | -out:* | /OUT:*) : >"$(echo "$argument" | sed -E 's/^(-Fo|-out:|\/OUT:)//')" ;;
    *.o | *.a) [ -e "$argument" ] || : >"$argument" ;;
    esac
done
SCRIPT
chmod +x target/cross/touch-output

for target in "${targets[@]}"; do
    env {CC,AR}_"${target//-/_}=$PWD/target/cross/touch-output" \
        cargo check --release --locked --target "$target" --target-dir target/cross
done
