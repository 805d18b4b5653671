#!/usr/bin/env bash
# What contrib/run and configure promise a new user. contrib/test runs this after building.
set -euo pipefail
# shellcheck source=contrib/setup.sh
source "$(dirname "$0")/../../contrib/setup.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# attempt COMMAND...: sets status, out and err.
attempt() {
    status=0
    out=$("$@" 2>"$scratch/err") || status=$?
    err=$(<"$scratch/err")
}

# expect WHAT ACTUAL PATTERN
expect() {
    # shellcheck disable=SC2053 # a pattern is meant
    [[ $2 == $3 ]] || die "$1: expected '$3', got '$2'"
}

unset ZE_ENABLE_ALT_DRIVERS "${!UCX_ZE_@}" UCX_PLUGIN_PATH
before=$(compgen -e UCX_ | grep -vx UCX_PREFIX || true)

attempt "$root/contrib/run" bash -c 'compgen -e UCX_; exit 7'
expect "the command's exit status" "$status" 7
expect "stdout, which lists the UCX_ variables" "$(sort <<<"$out")" \
    "$(printf '%s\n' "$before" UCX_PLUGIN_PATH | sed '/^$/d' | sort)"
has_intel_gpu || expect "stderr" "$err" '*using the simulated driver*'

attempt "$root/contrib/run" printf '%s|' 'two words' '*'
expect "the command's arguments" "$out" 'two words|\*|'

attempt env "UCX_PREFIX=$scratch" "$root/contrib/run" true
expect "a UCX_PREFIX without UCX" "$status $err" '1 *holds no UCX*'

find_ucx_and_mpi
if [[ $mpi != no ]]; then
    attempt "$root/contrib/run"
    expect "the example" "$status $out" '0 * 8 *matched*16777216 *ze_ipc/*matched'
fi

mkdir -p "$scratch/old/include/uct/api"
touch "$scratch/old/include/uct/api/uct.h"
printf '#define UCT_VERNO_%s\n' 'MAJOR 1' 'MINOR 16' >"$scratch/old/include/uct/api/version.h"
attempt env -C "$scratch" "$root/configure" "--with-ucx=$scratch/old"
expect "configure with an old UCX" "$status $err" '1 *UCX 1.17 to 1.23 is needed, found 1.16*'
