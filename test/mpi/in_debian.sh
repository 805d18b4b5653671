#!/usr/bin/env bash
# Usage: in_debian.sh RELEASE [--install]
# Builds the project inside that release of Debian, for its Open MPI, and runs the MPI suites there:
# on the simulator, and on Intel's current driver. UCX comes from conda-forge.
set -euo pipefail
# shellcheck source=contrib/setup.sh
source "$(dirname "$0")/../../contrib/setup.sh"
# shellcheck source=test/stub/env.sh
source "$root/test/stub/env.sh"
system=$deps/debian-$1

case ${2:-} in
--install)
    need_conda ucx-alone ucx=1.22
    need_debian_testing
    need_debian_root "$system" "$1" \
        g++,gfortran,make,autoconf,automake,libtool,libze-dev,libnuma-dev,libgtest-dev,libdrm-dev,python3,libopenmpi-dev,openmpi-bin
    ;;
--inside)
    mkdir -p "$system$root" "$build" "$root/build-debian-$1"
    mount --bind "$system" "$system" # or no namespace can be made within it
    for folder in /dev /proc /sys "$root"; do
        mount --rbind "$folder" "$system$folder"
    done
    mount --bind "$root/build-debian-$1" "$system$build"
    # The xe stub takes this for /usr: the current driver, over the release's Open MPI.
    mount -t overlay overlay -o "lowerdir=$testing/usr:$system/usr" "$system$testing/usr"
    cp /etc/hosts "$system/etc"
    exec chroot "$system" env -i HOME=/root PATH=/usr/sbin:/usr/bin "CI=${CI:-}" \
        "UCX_PREFIX=$deps/ucx-alone" "LD_LIBRARY_PATH=$deps/ucx-alone/lib" \
        MPI_PREFIX=/usr/lib/x86_64-linux-gnu/openmpi "TEST_PROGRAMS=*mpi_*" \
        "$root/contrib/test" sim sim-tcp sim-mpi xe-b580 clients
    ;;
*) exec unshare --mount "$0" "$1" --inside ;;
esac
