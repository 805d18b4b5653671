#!/usr/bin/env bash
# Usage: with_release.sh RELEASE [--install]
# Builds the project for that release of UCX from conda-forge, and runs the suites on the simulator.
set -euo pipefail
# shellcheck source=contrib/setup.sh
source "$(dirname "$0")/../../contrib/setup.sh"

if [[ ${2:-} == --install ]]; then
    packages=("ucx=$1")
    [[ $1 == 1.17 ]] || packages+=(openmpi=5.0) # conda-forge has none for it
    need_conda "ucx-$1" "${packages[@]}"
    exit
fi
# With the check, Open MPI 5.0.8 crashes in MPI_Waitall after MPI_Imrecv, on any memory.
exec env -i "HOME=$HOME" PATH=/usr/sbin:/usr/bin "CI=${CI:-}" OMPI_MCA_mpi_param_check=0 \
    "UCX_PREFIX=$deps/ucx-$1" "BUILD_FOLDER=$root/build-ucx-$1" 'TEST_PROGRAMS=[zmc]*' \
    "$root/contrib/test" sim clients
