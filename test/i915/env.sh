# shellcheck shell=bash
# Runs programs on Intel's own Level Zero driver with no GPU. Source it after contrib/setup.sh.

# use_i915_stub one-card|two-cards|two-tiles LIBRARY
# Installs the driver and exports what selects it; LIBRARY is the built libi915_stub.so.
# Only the copy-only queue group moves data: see counters.h for what a test can check.
use_i915_stub() {
    need_debian intel-opencl-icd
    [[ -f $2 ]] || die "$2 is not built: install libdrm-dev and configure again"
    unset CreateMultipleSubDevices
    export I915_STUB_CARDS=1 I915_STUB_TILES=1
    case $1 in
    one-card) ;;
    two-cards) I915_STUB_CARDS=2 ;;
    two-tiles) export I915_STUB_TILES=2 CreateMultipleSubDevices=2 ;;
    *) die "unknown layout '$1': choose one-card, two-cards or two-tiles" ;;
    esac
    [[ ${LD_PRELOAD:-} == *"$2"* ]] || export LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$2
    export ZE_ENABLE_ALT_DRIVERS=libze_intel_gpu.so.1
    # The driver's thread for closing buffers would disturb timings.
    export NEOReadDebugKeys=1 EnableGemCloseWorker=0
    export OMPI_MCA_memory=^patcher # Open MPI would overwrite the stub's mmap
    # A sanitized program otherwise refuses any library loaded ahead of its runtime.
    export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0
}
