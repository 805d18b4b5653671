#!/usr/bin/env bash
# Usage: in_testing.sh ROOT STUB COMMAND...
# Runs COMMAND with STUB preloaded and, in a mount namespace of its own, the /usr of ROOT.
# That libstdc++ goes first, since a program's own run path may lead to an older one.
# shellcheck disable=SC2016
exec unshare --mount sh -ec '
    mount --bind "$0/etc/ld.so.cache" /etc/ld.so.cache
    mount --bind "$0/usr" /usr
    export LD_PRELOAD="$1:/usr/lib/x86_64-linux-gnu/libstdc++.so.6${LD_PRELOAD:+:$LD_PRELOAD}"
    shift
    exec "$@"' "$@"
