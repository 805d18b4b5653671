# The core's code. ucx_ze_info and the unit tests link it in, and hosts share it as one library.
noinst_LTLIBRARIES += src/libze.la
src_libze_la_CXXFLAGS = $(AM_CXXFLAGS) -fvisibility-inlines-hidden -fno-semantic-interposition
src_libze_la_LIBADD = -lnuma -lucs -lucm -ldl
src_libze_la_SOURCES = \
    src/base/core.cpp \
    src/base/core.h \
    src/base/device/driver_call.cpp \
    src/base/device/driver_call.h \
    src/base/device/driver_start.cpp \
    src/base/device/driver_start.h \
    src/base/device/expected_gpu.cpp \
    src/base/device/expected_gpu.h \
    src/base/device/extensions.h \
    src/base/device/handle.cpp \
    src/base/device/handle.h \
    src/base/device/node.cpp \
    src/base/device/node.h \
    src/base/engine/cmd_queue.cpp \
    src/base/engine/cmd_queue.h \
    src/base/engine/command.cpp \
    src/base/engine/command.h \
    src/base/engine/compression_probe.cpp \
    src/base/engine/compression_probe.h \
    src/base/engine/cpu_copy.cpp \
    src/base/engine/cpu_copy.h \
    src/base/engine/engines.cpp \
    src/base/engine/engines.h \
    src/base/engine/probe_copy.cpp \
    src/base/engine/probe_copy.h \
    src/base/engine/probe_result.cpp \
    src/base/engine/probe_result.h \
    src/base/engine/probes.cpp \
    src/base/engine/probes.h \
    src/base/engine/ring.cpp \
    src/base/engine/ring.h \
    src/base/engine/route.cpp \
    src/base/engine/route.h \
    src/base/kernel/copy_batcher.cpp \
    src/base/kernel/copy_batcher.h \
    src/base/kernel/copy_list.cpp \
    src/base/kernel/copy_list.h \
    src/base/kernel/device_kernels.cpp \
    src/base/kernel/device_kernels.h \
    src/base/kernel/kernel_modules.cpp \
    src/base/kernel/kernel_modules.h \
    src/base/kernel/kernel_probes.cpp \
    src/base/kernel/kernel_probes.h \
    src/base/kernel/reducer.cpp \
    src/base/kernel/reducer.h \
    src/base/kernel/reduction.cpp \
    src/base/kernel/reduction.h \
    src/base/kernel/spirv.cpp \
    src/base/kernel/spirv.h \
    src/base/kernel/opencl/interface.h \
    src/base/memory/allocate.cpp \
    src/base/memory/allocate.h \
    src/base/memory/allocation.h \
    src/base/memory/dmabuf_exports.cpp \
    src/base/memory/dmabuf_exports.h \
    src/base/memory/dmabuf_imports.cpp \
    src/base/memory/dmabuf_imports.h \
    src/base/memory/free_callback.cpp \
    src/base/memory/free_callback.h \
    src/base/memory/host_buffers.cpp \
    src/base/memory/host_buffers.h \
    src/base/memory/host_ranges.cpp \
    src/base/memory/host_ranges.h \
    src/base/memory/local_mappings.cpp \
    src/base/memory/local_mappings.h \
    src/base/memory/memtype_cache.cpp \
    src/base/memory/memtype_cache.h \
    src/base/memory/own_buffer.h \
    src/base/memory/pins.cpp \
    src/base/memory/pins.h \
    src/base/memory/place.h \
    src/base/memory/pointer_query.cpp \
    src/base/memory/pointer_query.h \
    src/base/memory/pool.cpp \
    src/base/memory/pool.h \
    src/base/memory/thread_cache.h \
    src/base/transfer/copy_stream.cpp \
    src/base/transfer/copy_stream.h \
    src/base/transfer/failure_trap.cpp \
    src/base/transfer/failure_trap.h \
    src/base/transfer/migrating_transfers.cpp \
    src/base/transfer/migrating_transfers.h \
    src/base/transfer/mover.cpp \
    src/base/transfer/mover.h \
    src/base/transfer/mover_staging.cpp \
    src/base/transfer/op_queues.cpp \
    src/base/transfer/op_queues.h \
    src/base/transfer/relay.h \
    src/base/transfer/relayed_transfers.cpp \
    src/base/transfer/relayed_transfers.h \
    src/base/transfer/scheduler.cpp \
    src/base/transfer/scheduler.h \
    src/base/transfer/transfer.h \
    src/base/transfer/transfer_path.cpp \
    src/base/transfer/transfer_path.h \
    src/base/transfer/wakeup.cpp \
    src/base/transfer/wakeup.h \
    src/base/util/clock.h \
    src/base/util/config.cpp \
    src/base/util/config.h \
    src/base/util/config_parser.cpp \
    src/base/util/config_parser.h \
    src/base/util/counters.cpp \
    src/base/util/counters.h \
    src/base/util/error.cpp \
    src/base/util/error.h \
    src/base/util/fd_budget.h \
    src/base/util/fifo.h \
    src/base/util/file_descriptor.cpp \
    src/base/util/file_descriptor.h \
    src/base/util/hash.h \
    src/base/util/leak_tracker.cpp \
    src/base/util/leak_tracker.h \
    src/base/util/loaded_objects.cpp \
    src/base/util/loaded_objects.h \
    src/base/util/log.h \
    src/base/util/made_once.h \
    src/base/util/next_definition.h \
    src/base/util/process_life.cpp \
    src/base/util/process_life.h \
    src/base/util/random.h \
    src/base/util/service_threads.cpp \
    src/base/util/service_threads.h \
    src/base/util/shared_instance.h \
    src/base/util/spin_lock.h \
    src/base/util/timer.cpp \
    src/base/util/timer.h \
    src/ipc/exporter.cpp \
    src/ipc/exporter.h \
    src/ipc/import_cache.cpp \
    src/ipc/import_cache.h \
    src/ipc/importer.cpp \
    src/ipc/importer.h \
    src/ipc/ipc_config.h \
    src/ipc/lease.cpp \
    src/ipc/lease.h \
    src/ipc/peer_connections.cpp \
    src/ipc/peer_connections.h \
    src/ipc/relay_client.cpp \
    src/ipc/relay_client.h \
    src/ipc/relay_server.cpp \
    src/ipc/relay_server.h \
    src/ipc/rkey.cpp \
    src/ipc/rkey.h \
    src/ipc/shared_page.cpp \
    src/ipc/shared_page.h \
    src/ipc/socket_server.cpp \
    src/ipc/socket_server.h \
    src/ipc/wire.cpp \
    src/ipc/wire.h

# contrib/build_kernels makes the SPIR-V.
kernel_folder = src/base/kernel/opencl
kernel_modules = copies reductions fp64_reductions
kernel_sources = $(kernel_modules:%=$(kernel_folder)/%.cl) $(kernel_folder)/reduce.cl
spirv_files = $(kernel_modules:%=$(kernel_folder)/%.spv)
AM_CPPFLAGS += -DUCXZE_SPIRV_FOLDER='"$(srcdir)/$(kernel_folder)"'
EXTRA_DIST += $(kernel_sources) $(spirv_files)
$(filter %spirv.lo,$(src_libze_la_OBJECTS)): $(spirv_files)

# Its interface is private to one release, which is in its name, so the dynamic loader refuses
# another. nodelete keeps its exit and fork handlers valid, and its callbacks in the driver.
# The loader is auxiliary, and so may be missing: a node without it still talks to those with GPUs.
core_library = libucx_ze_core-$(PACKAGE_VERSION).so
noinst_LTLIBRARIES += src/libucx_ze_core.la
src_libucx_ze_core_la_SOURCES = src/tools/module_mark.cpp
src_libucx_ze_core_la_LIBADD = src/libze.la
EXTRA_src_libucx_ze_core_la_DEPENDENCIES = src/core.map
src_libucx_ze_core_la_LDFLAGS = \
    $(AM_LDFLAGS) -rpath $(moduledir) -release $(PACKAGE_VERSION) -avoid-version \
    -Wl,--version-script=$(srcdir)/src/core.map -Wl,-Bsymbolic-functions -Wl,-z,nodelete \
    -Wl,--auxiliary=libze_loader.so.1 -Wl,-z,lazy

# A host finds the core beside itself. libtool would record the build's folder, so it is not told.
link_core = -Wl,src/.libs/$(core_library) -Wl,-rpath,'$$ORIGIN'

# UCX unloads a module whose start fails; nodelete keeps what we have registered valid.
noinst_LTLIBRARIES += src/libuct_ze.la
src_libuct_ze_la_CXXFLAGS = $(AM_CXXFLAGS) -fvisibility-inlines-hidden
src_libuct_ze_la_LIBADD = -luct -lucs -lucm -ldl
EXTRA_src_libuct_ze_la_DEPENDENCIES = src/libucx_ze_core.la
src_libuct_ze_la_LDFLAGS = \
    $(AM_LDFLAGS) -rpath $(moduledir) $(link_core) \
    -Wl,--version-script=$(srcdir)/src/module.map -Wl,-z,nodelete
src_libuct_ze_la_SOURCES = \
    src/copy/copy.h \
    src/copy/copy_iface.cpp \
    src/copy/copy_md.cpp \
    src/copy/copy_md.h \
    src/ipc/ipc.h \
    src/ipc/ipc_iface.cpp \
    src/ipc/ipc_md.cpp \
    src/ipc/ipc_md.h \
    src/module.cpp \
    src/ucx/release/abi.h \
    src/ucx/boundary.cpp \
    src/ucx/boundary.h \
    src/ucx/dmabuf_offer.cpp \
    src/ucx/dmabuf_offer.h \
    src/ucx/iface.cpp \
    src/ucx/iface.h \
    src/ucx/md.cpp \
    src/ucx/md.h \
    src/ucx/page_table_guard.cpp \
    src/ucx/page_table_guard.h \
    src/ucx/plugin_state.cpp \
    src/ucx/plugin_state.h \
    src/ucx/scatter_gather.cpp \
    src/ucx/scatter_gather.h \
    src/ucx/shared_memory_flush.cpp \
    src/ucx/shared_memory_flush.h \
    src/ucx/release/ucp_abi.h \
    src/ucx/ucp_atomics.cpp \
    src/ucx/ucp_atomics.h \
    src/ucx/ucp_habits.cpp \
    src/ucx/ucp_habits.h \
    src/ucx/ucp_protocols.cpp \
    src/ucx/ucp_protocols.h \
    src/ucx/ucp_settings.cpp \
    src/ucx/ucp_settings.h \
    src/ucx/ucx_library.cpp \
    src/ucx/ucx_library.h \
    src/ucx/ucx_memtype_cache.cpp \
    src/ucx/ucx_memtype_cache.h

# A library that is preloaded is linked as C, since its libstdc++ would take the place of the one
# that a program brings.
preloaded_cxxflags = -Wall -Wextra $(filter -Werror,$(AM_CXXFLAGS)) -fno-exceptions
link_preloaded = \
    $(LIBTOOL) $(AM_V_lt) --tag=CC --mode=link $(CC) $(LDFLAGS) \
    -module -avoid-version -rpath $(moduledir) -o $@

noinst_LTLIBRARIES += src/libucx_ze_preload.la
src_libucx_ze_preload_la_SOURCES = src/ucx/release/preload.cpp src/tools/module_mark.cpp
src_libucx_ze_preload_la_CXXFLAGS = $(preloaded_cxxflags)
src_libucx_ze_preload_la_LIBADD = -ldl -lpthread
src_libucx_ze_preload_la_LINK = $(link_preloaded)

EXTRA_DIST += src/core.map src/module.map

include src/mpi/Makefile.inc
include src/tools/Makefile.inc
