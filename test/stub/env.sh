# shellcheck shell=bash disable=SC2154 # contrib/setup.sh sets root, deps and build
# Runs programs on Intel's own Level Zero driver with no GPU. Source it after contrib/setup.sh.

# Debian testing has the current driver, and the glibc and libstdc++ that it needs.
testing=$deps/testing
xe_machines=(xe-b580 xe-two-cards xe-no-decompress xe-slow xe-max)

use_intel_driver() {
    export ZE_ENABLE_ALT_DRIVERS=libze_intel_gpu.so.1
    export OMPI_MCA_memory=^patcher # Open MPI would overwrite the stub's mmap
}

# use_i915_stub one-card|two-cards|two-tiles
# Installs Debian 12's driver and exports what selects it. Only the copy-only group moves data.
use_i915_stub() {
    local library=$build/test/stub/.libs/libi915_stub.so
    need_debian intel-opencl-icd
    [[ -f $library ]] || die "$library is not built: install libdrm-dev and configure again"
    unset CreateMultipleSubDevices
    export I915_STUB_CARDS=1 I915_STUB_TILES=1
    case $1 in
    one-card) ;;
    two-cards) I915_STUB_CARDS=2 ;;
    two-tiles) export I915_STUB_TILES=2 CreateMultipleSubDevices=2 ;;
    *) die "unknown layout '$1': choose one-card, two-cards or two-tiles" ;;
    esac
    [[ ${LD_PRELOAD:-} == *"$library"* ]] || export LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$library
    use_intel_driver
    # The driver's thread for closing buffers would disturb timings.
    export NEOReadDebugKeys=1 EnableGemCloseWorker=0
    # A sanitized program otherwise refuses any library loaded ahead of its runtime.
    export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0
}

# Prints why the current driver cannot run here, if it cannot.
obstacle_to_xe() {
    if [[ $(uname -m) != x86_64 ]]; then
        echo "Intel's driver needs x86-64"
    elif ((EUID != 0)); then
        echo "Intel's current driver runs in a mount namespace, which needs root"
    elif ! unshare --mount mount --bind /usr /usr 2>/dev/null; then
        echo "Intel's current driver runs in a mount namespace, and none can be made here"
    elif [[ $root == /usr/* ]]; then
        echo "Intel's current driver runs with another /usr, which would hide this checkout"
    fi
}

# need_debian_root FOLDER RELEASE PACKAGE,...
need_debian_root() {
    [[ -f $1/.packages && $(<"$1/.packages") == "$3" ]] && return
    need_debian debootstrap
    say "installing from Debian $2: $3"
    rm -rf --one-file-system "$1"
    mkdir -p "$deps"
    # In a namespace, so that an interrupted run leaves nothing mounted.
    quietly unshare --mount debootstrap --variant=minbase "--include=$3" "$2" "$1"
    echo "$3" >"$1/.packages"
}

need_debian_testing() {
    need_debian_root "$testing" testing \
        libze-intel-gpu1,libze1,libigc2,libigdfcl2,libnuma1,linux-libc-dev
    # The stub needs this one header; the others would not fit this system's.
    local header=$testing/include/xe_drm.h
    mkdir -p "$testing/include"
    [[ -f $header ]] || sed 's|"drm.h"|<libdrm/drm.h>|' "$testing/usr/include/drm/xe_drm.h" >"$header"
}

# Installs the current driver, builds the xe stub, and says which release the driver is.
set_up_xe() {
    local obstacle
    obstacle=$(obstacle_to_xe)
    [[ -z $obstacle ]] || die "$obstacle"
    need_debian_testing
    build_in "$build" test/stub/libxe_stub.la
    say "Intel's driver $(dpkg-query "--admindir=$testing/var/lib/dpkg" \
        -W -f '${Version}' libze-intel-gpu1) on the xe stub"
}

# use_xe_stub MACHINE: exports what selects it, and sets xe_launcher to what must start a program.
use_xe_stub() {
    case $1 in
    xe | xe-b580) ;;
    xe-two-cards) export XE_STUB_CARDS=2 ;;
    xe-no-decompress) export XE_STUB_DECOMPRESS=0 ;;
    xe-slow) export XE_STUB_POLL_US=2000 ;;
    xe-max) export XE_STUB_PVC=1 XE_STUB_TILES=2 ;;
    *) die "no driver is called '$1'; choose from: xe ${xe_machines[*]}" ;;
    esac
    use_intel_driver
    # shellcheck disable=SC2034 # for the caller
    xe_launcher=("$root/test/stub/in_testing.sh" "$testing" "$build/test/stub/.libs/libxe_stub.so")
}
