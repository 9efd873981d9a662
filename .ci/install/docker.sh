#!/bin/sh
# Installs what tests/docker needs: Podman, Docker, a registry, the makings of an image, and Nomad.
# The tests start their own engines, so no service is started here.
set -eu

"$(dirname "$0")/nomad.sh"

PATH=$PATH:/usr/sbin:/sbin
missing=

# need PACKAGE COMMAND...: the package is installed unless the command already succeeds.
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

is_static() {
    path=$(command -v "$1") && ! ldd "$path"
}

need podman command -v podman
need docker.io command -v dockerd
need runc command -v runc
need catatonit command -v catatonit
need containernetworking-plugins test -x /usr/lib/cni/bridge
need docker-registry command -v docker-registry
need busybox-static is_static busybox
need iptables command -v iptables
need iproute2 command -v ip
need curl command -v curl
[ -n "$missing" ] || exit 0

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'as_root rm -f $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin $policy
fi

apt_get() {
    # Another installer may hold the lock.
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 "$@"
}

apt_get update
# shellcheck disable=SC2086 # One word for each package.
apt_get install -y --no-install-recommends $missing
