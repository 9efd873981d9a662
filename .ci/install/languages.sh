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
have make || packages="$packages make"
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

# Debian's Go and Node.js are too old.
from_conda() {
    have micromamba || { echo "$1 is missing or too old: install $2, or micromamba" >&2 && exit 1; }
    micromamba create -q -y -p "$tools/$1" -c conda-forge "$3"
}
PATH="$tools/go/bin:$tools/node/bin:$PATH"
go version 2>/dev/null | grep -qE 'go1\.(2[5-9]|[3-9][0-9])' ||
    from_conda go "Go 1.25 or later" "go-nocgo=$go_version"
{ have npm && node --version | grep -qE '^v(20\.(19|[2-9][0-9])|2[1-9]|[3-9][0-9])'; } ||
    from_conda node "Node.js 20.19 or later" nodejs=22
