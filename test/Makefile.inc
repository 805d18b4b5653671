# Each test folder includes its own Makefile.inc here.
include test/stub/Makefile.inc

# The suites that load the built plugin.
check_PROGRAMS += test/ze_tests
test_ze_tests_SOURCES = \
    test/main.cpp \
    test/base/completion_test.cpp \
    test/base/detection_test.cpp \
    test/base/engine_test.cpp \
    test/base/free_test.cpp \
    test/base/mapping_test.cpp \
    test/base/migration_test.cpp \
    test/base/ring_test.cpp \
    test/clients/rdma_test.cpp \
    test/copy/domain_test.cpp \
    test/copy/transfer_test.cpp \
    test/ipc/relay_test.cpp \
    test/ipc/transfer_test.cpp \
    test/tools/perftest_test.cpp \
    test/ucp/threads_test.cpp \
    test/ucp/transfer_test.cpp \
    test/ucx/abi_test.cpp \
    test/ucx/module_test.cpp
test_ze_tests_LDADD = test/support/libsupport.la
test_ze_tests_LDFLAGS = $(suite_ldflags)
$(test_ze_tests_OBJECTS): CXXFLAGS += $(quick_cxxflags)
include test/support/Makefile.inc
include test/field/Makefile.inc
include test/mpi/Makefile.inc
include test/sim/Makefile.inc
include test/unit/Makefile.inc
include test/faults/Makefile.inc
