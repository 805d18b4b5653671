# The plugin, ucx_ze_info and the unit tests share this.
noinst_LTLIBRARIES += src/libze.la
src_libze_la_CXXFLAGS = $(AM_CXXFLAGS) -fvisibility=hidden -fvisibility-inlines-hidden
src_libze_la_LIBADD = -lze_loader -lnuma -luct -lucs -lucm -ldl
src_libze_la_SOURCES = \
    src/base/aliases.cpp \
    src/base/aliases.h \
    src/base/background.cpp \
    src/base/background.h \
    src/base/compression_probe.cpp \
    src/base/compression_probe.h \
    src/base/counters.cpp \
    src/base/counters.h \
    src/base/cpu_copy.cpp \
    src/base/cpu_copy.h \
    src/base/dmabuf.cpp \
    src/base/dmabuf.h \
    src/base/driver_call.cpp \
    src/base/driver_call.h \
    src/base/engines.cpp \
    src/base/engines.h \
    src/base/extensions.h \
    src/base/fd_budget.h \
    src/base/fifo.h \
    src/base/handle.cpp \
    src/base/handle.h \
    src/base/hash.h \
    src/base/host_ranges.cpp \
    src/base/host_ranges.h \
    src/base/lane.cpp \
    src/base/lane.h \
    src/base/ledger.cpp \
    src/base/ledger.h \
    src/base/memory_map.cpp \
    src/base/memory_map.h \
    src/base/migrating_transfers.cpp \
    src/base/migrating_transfers.h \
    src/base/mover.cpp \
    src/base/mover.h \
    src/base/mover_staging.cpp \
    src/base/node.cpp \
    src/base/node.h \
    src/base/own_buffer.h \
    src/base/pins.cpp \
    src/base/pins.h \
    src/base/pool.cpp \
    src/base/pool.h \
    src/base/probes.cpp \
    src/base/probes.h \
    src/base/process_life.cpp \
    src/base/process_life.h \
    src/base/relay.h \
    src/base/relayed_transfers.cpp \
    src/base/relayed_transfers.h \
    src/base/ring.cpp \
    src/base/ring.h \
    src/base/route.cpp \
    src/base/route.h \
    src/base/runtime.cpp \
    src/base/runtime.h \
    src/base/scheduler.cpp \
    src/base/scheduler.h \
    src/base/scheduler_wakeup.cpp \
    src/base/setting.cpp \
    src/base/setting.h \
    src/base/settings.cpp \
    src/base/settings.h \
    src/base/shared_instance.h \
    src/base/spin_lock.h \
    src/base/transfer.h \
    src/base/trial.cpp \
    src/base/trial.h \
    src/copy/copy.h \
    src/copy/copy_iface.cpp \
    src/copy/copy_md.cpp \
    src/copy/copy_md.h \
    src/copy/dmabuf_offer.cpp \
    src/copy/dmabuf_offer.h \
    src/ipc/exporter.cpp \
    src/ipc/exporter.h \
    src/ipc/importer.cpp \
    src/ipc/importer.h \
    src/ipc/ipc.h \
    src/ipc/ipc_iface.cpp \
    src/ipc/ipc_md.cpp \
    src/ipc/ipc_md.h \
    src/ipc/ipc_settings.h \
    src/ipc/lease.cpp \
    src/ipc/lease.h \
    src/ipc/relay_client.cpp \
    src/ipc/relay_client.h \
    src/ipc/relay_server.cpp \
    src/ipc/relay_server.h \
    src/ipc/remote_key.cpp \
    src/ipc/remote_key.h \
    src/ipc/shared_page.cpp \
    src/ipc/shared_page.h \
    src/ipc/switchboard.cpp \
    src/ipc/switchboard.h \
    src/ipc/wire.cpp \
    src/ipc/wire.h \
    src/ucx/abi.h \
    src/ucx/boundary.cpp \
    src/ucx/boundary.h \
    src/ucx/host_library.cpp \
    src/ucx/host_library.h \
    src/ucx/iface.cpp \
    src/ucx/iface.h \
    src/ucx/md.cpp \
    src/ucx/md.h \
    src/ucx/network_cards.cpp \
    src/ucx/network_cards.h \
    src/ucx/page_table_guard.cpp \
    src/ucx/page_table_guard.h \
    src/ucx/session.cpp \
    src/ucx/session.h \
    src/ucx/ucx_memtype_cache.cpp \
    src/ucx/ucx_memtype_cache.h

# UCX unloads a module whose start fails; nodelete keeps our exit and fork handlers valid.
noinst_LTLIBRARIES += src/libuct_ze.la
src_libuct_ze_la_SOURCES = src/module.cpp
src_libuct_ze_la_LIBADD = src/libze.la
src_libuct_ze_la_LDFLAGS = \
    $(AM_LDFLAGS) -rpath $(moduledir) -Wl,--version-script=$(srcdir)/src/module.map -Wl,-z,nodelete
EXTRA_DIST += src/module.map

include src/tools/Makefile.inc
