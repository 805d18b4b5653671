# shellcheck shell=bash
# Installs what is missing, builds, and sets the environment. Sourced by run, test and bench.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
deps=$root/.deps
build=${BUILD_FOLDER:-$root/build}

say() { printf 'ucx-ze: %s\n' "$*" >&2; }
die() { say "$@"; exit 1; }

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) && return
    printf '%s\n' "$output" | tail -n 60 >&2
    die "failed: $*"
}

# need_debian PACKAGE...
need_debian() {
    command -v dpkg-query >/dev/null || return 0 # elsewhere, configure names what is missing
    local installed package missing=() as_root=()
    installed=$(dpkg-query -W -f '${db:Status-Status}:${Package}\n' "$@" 2>/dev/null || true)
    for package; do
        grep -qxF "installed:$package" <<<"$installed" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing Debian packages: ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    quietly "${as_root[@]}" apt-get update
    quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y --no-install-recommends "${missing[@]}"
}

# need_conda NAME SPEC...: a conda-forge environment in .deps/NAME.
need_conda() {
    local prefix=$deps/$1 conda
    shift
    [[ -f $prefix/.specs && $(<"$prefix/.specs") == "$*" ]] && return
    conda=$(type -P micromamba || type -P mamba || type -P conda) ||
        die "installing $* needs micromamba, mamba or conda on PATH;" \
            "to use a UCX that you have, set UCX_PREFIX"
    need_debian ca-certificates
    say "installing from conda-forge: $*"
    rm -rf "$prefix"
    quietly "$conda" create -y -p "$prefix" --override-channels -c conda-forge "$@"
    printf '%s\n' "$*" >"$prefix/.specs"
}

# Sets ucx and mpi to their installations; mpi is "no" without one.
find_ucx_and_mpi() {
    if [[ -z ${UCX_PREFIX:-} ]]; then
        need_conda ucx ucx=1.22 openmpi=5.0
        ucx=$deps/ucx
    else
        [[ -f $UCX_PREFIX/include/uct/api/uct.h ]] ||
            die "UCX_PREFIX=$UCX_PREFIX holds no UCX: include/uct/api/uct.h is missing"
        ucx=$(realpath "$UCX_PREFIX")
    fi
    local mpirun
    mpi=no
    if [[ -n ${MPI_PREFIX:-} ]]; then
        mpi=$MPI_PREFIX
    elif mpirun=$(PATH=$ucx/bin:$PATH type -P mpirun) && [[ -f ${mpirun%/bin/*}/include/mpi.h ]]; then
        mpi=${mpirun%/bin/*}
    fi
}

# build_in DIR TARGET [CONFIGURE_OPTION...]; TARGET may name several.
build_in() {
    local dir=$1 targets lock
    read -ra targets <<<"$2"
    shift 2
    local options=("--with-ucx=$ucx" "--with-mpi=$mpi" "$@")
    [[ -z ${CI:-} ]] || options+=(--enable-werror)
    mkdir -p "$dir"
    exec {lock}>"$dir/.lock"
    flock "$lock"
    [[ -x $root/configure ]] || quietly autoreconf -i "$root"
    if [[ ! -f $dir/.options || $(<"$dir/.options") != "${options[*]}" ]]; then
        say "building in ${dir#"$root"/}"
        [[ ! -f $dir/Makefile ]] || quietly make -C "$dir" clean
        quietly env -C "$dir" "$root/configure" "${options[@]}"
        printf '%s\n' "${options[*]}" >"$dir/.options"
    fi
    quietly make -C "$dir" -j "$(nproc)" "${targets[@]}"
    exec {lock}>&-
}

has_intel_gpu() { grep -qsx 0x8086 /sys/class/drm/renderD*/device/vendor; }

# Installs and builds TARGET, then exports what programs need to find UCX, MPI and the plugin.
set_up() {
    need_debian g++ make autoconf automake libtool libze-dev libnuma-dev libgtest-dev libdrm-dev
    find_ucx_and_mpi
    build_in "$build" "$1"
    export PATH=$build/src/tools:$build/contrib/examples:$ucx/bin:$PATH
    export UCX_PLUGIN_PATH=$build/src/.libs
    grep -q plugin_path "$ucx/include/ucs/config/global_opts.h" ||
        export LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$UCX_PLUGIN_PATH/libucx_ze_preload.so
    unset UCX_PREFIX # UCX warns about a UCX_ variable that it does not know
    # Open MPI leaves UCX out on a node without Mellanox cards.
    export OMPI_MCA_pml=${OMPI_MCA_pml:-ucx} OMPI_MCA_osc=${OMPI_MCA_osc:-ucx}
    export OMPI_MCA_opal_common_ucx_tls=${OMPI_MCA_opal_common_ucx_tls:-any}
    export OMPI_MCA_opal_common_ucx_devices=${OMPI_MCA_opal_common_ucx_devices:-any}
    export OMPI_MCA_opal_mca_base_component_path=$UCX_PLUGIN_PATH:SYSTEM_DEFAULT:USER_DEFAULT
    ((EUID != 0)) || export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
}

# Without an Intel GPU, and unless the user chose a driver, selects the simulated one.
simulate_if_no_gpu() {
    if [[ -z ${ZE_ENABLE_ALT_DRIVERS:-} ]] && ! has_intel_gpu; then
        export ZE_ENABLE_ALT_DRIVERS=$build/test/sim/.libs/libze_sim.so
        say "no Intel GPU found: using the simulated driver (profile ${ZESIM_PROFILE:-bmg})"
    fi
}
