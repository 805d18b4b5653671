# Each test folder includes its own Makefile.inc here.
include test/i915/Makefile.inc

# The suites that load the built plugin; each folder adds its sources.
check_PROGRAMS += test/ze_tests
test_ze_tests_SOURCES = test/main.cpp
test_ze_tests_LDADD = test/support/libsupport.la
test_ze_tests_LDFLAGS = $(SUITE_LDFLAGS)
$(test_ze_tests_OBJECTS): CXXFLAGS += $(QUICK_CXXFLAGS)
include test/support/Makefile.inc
include test/sim/Makefile.inc
