#!/bin/sh
# Installs what tests/languages needs beyond Rust. `outrigger driver build` fetches the rest
# into each project.
set -eu

tools="${XDG_CACHE_HOME:-$HOME/.cache}/outrigger/tools"
wit_bindgen_version=0.63.0
go_version=1.26.3

have() { command -v "$1" >/dev/null 2>&1; }

packages=
have clang-tidy || packages="$packages clang-tidy"
have npm || packages="$packages npm"
python3 -c 'import ensurepip' 2>/dev/null || packages="$packages python3-venv"
if [ -n "$packages" ]; then
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    # shellcheck disable=SC2086
    $sudo apt-get install -qq -y --no-install-recommends $packages
fi

rustup target add wasm32-wasip2

if ! "$tools/wit-bindgen/bin/wit-bindgen" --version 2>/dev/null | grep -qF " $wit_bindgen_version"; then
    # Unoptimised, it builds in a fraction of the time, and is fast enough.
    CARGO_PROFILE_RELEASE_OPT_LEVEL=0 cargo install "wit-bindgen-cli@$wit_bindgen_version" \
        --locked --no-default-features --features c,go --root "$tools/wit-bindgen"
fi

if [ ! -x "$tools/go/bin/go" ]; then
    if have micromamba; then
        micromamba create -q -y -p "$tools/go" -c conda-forge "go-nocgo=$go_version"
    elif ! have go; then
        echo "Go is missing: install $go_version or later from https://go.dev/dl, or micromamba" >&2
        exit 1
    fi
fi
