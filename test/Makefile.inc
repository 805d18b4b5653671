include test/kernels/Makefile.inc
include test/stub/Makefile.inc
include test/support/Makefile.inc

# Both programs' tests lie in the folder of their subject. These load the built plugin through UCX.
check_PROGRAMS += test/ze_tests
test_ze_tests_SOURCES = \
    test/main.cpp \
    test/base/device/call_fault_test.cpp \
    test/base/device/driver_start_test.cpp \
    test/base/device/topology_test.cpp \
    test/base/engine/batching_test.cpp \
    test/base/engine/cpu_map_test.cpp \
    test/base/engine/engine_test.cpp \
    test/base/engine/ring_test.cpp \
    test/base/kernel/launch_test.cpp \
    test/base/memory/allocations_test.cpp \
    test/base/memory/detection_test.cpp \
    test/base/memory/free_test.cpp \
    test/base/memory/host_memory_test.cpp \
    test/base/memory/virtual_test.cpp \
    test/base/transfer/completion_test.cpp \
    test/base/transfer/hang_test.cpp \
    test/base/transfer/lifetime_test.cpp \
    test/base/transfer/migration_test.cpp \
    test/base/transfer/model_test.cpp \
    test/base/util/config_test.cpp \
    test/base/util/log_test.cpp \
    test/base/util/process_test.cpp \
    test/copy/domain_test.cpp \
    test/copy/rdma_test.cpp \
    test/copy/transfer_test.cpp \
    test/ipc/access_test.cpp \
    test/ipc/bounds_test.cpp \
    test/ipc/containers_test.cpp \
    test/ipc/drivers_test.cpp \
    test/ipc/invalidation_test.cpp \
    test/ipc/peers_test.cpp \
    test/ipc/stalled_put.h \
    test/ipc/relay_test.cpp \
    test/ipc/transfer_test.cpp \
    test/support/support_test.cpp \
    test/tools/perftest_test.cpp \
    test/ucx/abi_test.cpp \
    test/ucx/atomics_test.cpp \
    test/ucx/module_test.cpp \
    test/ucx/no_gpu_test.cpp \
    test/ucx/scatter_gather_test.cpp \
    test/ucx/stress_test.cpp \
    test/ucx/threads_test.cpp \
    test/ucx/ucp_habits_test.cpp \
    test/ucx/ucp_settings_test.cpp \
    test/ucx/ucp_test.cpp \
    test/support/fixtures/library_copies.cpp \
    test/support/fixtures/library_copies.h \
    test/support/fixtures/rig.cpp \
    test/support/fixtures/rig.h \
    test/support/fixtures/site.cpp \
    test/support/fixtures/site.h \
    test/support/fixtures/two_cards.cpp \
    test/support/fixtures/two_cards.h \
    test/support/fixtures/wire_end.cpp \
    test/support/fixtures/wire_end.h
test_ze_tests_LDADD = test/support/libsupport.la
test_ze_tests_LDFLAGS = $(suite_ldflags)
$(test_ze_tests_OBJECTS): CXXFLAGS += $(quick_cxxflags)

# These link the core's code, and need no UCT or UCP.
check_PROGRAMS += test/unit_tests
test_unit_tests_SOURCES = \
    test/unit_main.cpp \
    test/base/with_core.h \
    test/base/device/expected_gpu_unit.cpp \
    test/base/engine/command_unit.cpp \
    test/base/engine/cpu_copy_unit.cpp \
    test/base/engine/route_unit.cpp \
    test/base/kernel/kernels_unit.cpp \
    test/base/memory/caches_unit.cpp \
    test/base/memory/host_ranges_unit.cpp \
    test/base/transfer/scheduler_unit.cpp \
    test/base/util/threads_unit.cpp \
    test/ipc/keys_unit.cpp \
    test/tools/binding_unit.cpp
test_unit_tests_LDADD = src/libze.la test/libtags.la -lze_loader
$(test_unit_tests_OBJECTS): CXXFLAGS += $(quick_cxxflags)

check_LTLIBRARIES += test/libtags.la
test_libtags_la_SOURCES = test/tags.cpp test/tags.h
test_libtags_la_LIBADD = -lgtest
$(test_libtags_la_OBJECTS): CXXFLAGS += $(quick_cxxflags)

include test/mpi/Makefile.inc
include test/sim/Makefile.inc
