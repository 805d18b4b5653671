# The drivers are loaded by path and never installed; -rpath only makes libtool build them shared.
# They stay mapped to the end, so that a call after unloading can be reported.
sim_cxxflags = $(AM_CXXFLAGS) -fvisibility=hidden
sim_ldflags = -module -avoid-version -rpath /nowhere -Wl,-z,nodelete -Wl,-Bsymbolic

noinst_LTLIBRARIES += test/sim/libfront.la test/sim/libze_sim.la
test_sim_libfront_la_CXXFLAGS = $(sim_cxxflags)
test_sim_libfront_la_LDFLAGS =
test_sim_libfront_la_LIBADD = test/kernels/libon_cpu.la
test_sim_libfront_la_SOURCES = \
	test/sim/control.h \
	test/sim/front/allocation.cpp \
	test/sim/front/back_end.h \
	test/sim/front/calls.cpp \
	test/sim/front/calls.h \
	test/sim/front/commands.cpp \
	test/sim/front/commands.h \
	test/sim/front/devices.cpp \
	test/sim/front/devices.h \
	test/sim/front/drivers.cpp \
	test/sim/front/events.cpp \
	test/sim/front/events.h \
	test/sim/front/extensions.cpp \
	test/sim/front/kernels.cpp \
	test/sim/front/kernels.h \
	test/sim/front/memory.cpp \
	test/sim/front/memory.h \
	test/sim/front/migration.cpp \
	test/sim/front/migration.h \
	test/sim/front/ranges.cpp \
	test/sim/front/ranges.h \
	test/sim/front/resolve.cpp \
	test/sim/front/settings.cpp \
	test/sim/front/settings.h \
	test/sim/front/sharing.cpp \
	test/sim/front/tables.cpp \
	test/sim/front/tables.h \
	test/sim/front/virtual_memory.cpp

test_sim_libze_sim_la_CXXFLAGS = $(sim_cxxflags)
test_sim_libze_sim_la_LDFLAGS = $(sim_ldflags)
test_sim_libze_sim_la_LIBADD = test/sim/libfront.la
test_sim_libze_sim_la_SOURCES = \
	test/sim/model/buffers.cpp \
	test/sim/model/buffers.h \
	test/sim/model/control.cpp \
	test/sim/model/engines.cpp \
	test/sim/model/engines.h \
	test/sim/model/host_pages.cpp \
	test/sim/model/profiles.cpp \
	test/sim/model/transfer.cpp \
	test/sim/model/transfer.h

if WITH_CUDA
noinst_LTLIBRARIES += test/sim/libze_cuda.la
test_sim_libze_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) -isystem $(CUDA_HOME)/include
test_sim_libze_cuda_la_CXXFLAGS = $(sim_cxxflags)
test_sim_libze_cuda_la_LDFLAGS = $(sim_ldflags) -L$(CUDA_HOME)/lib64/stubs
test_sim_libze_cuda_la_LIBADD = test/sim/libfront.la -lcuda
test_sim_libze_cuda_la_SOURCES = \
	test/sim/cuda/buffers.cpp \
	test/sim/cuda/gpu.cpp \
	test/sim/cuda/gpu.h \
	test/sim/cuda/streams.cpp
$(test_sim_libze_cuda_la_OBJECTS): test/kernels/on_cuda.ptx
endif

check_PROGRAMS += test/sim/sim_tests
test_sim_sim_tests_SOURCES = \
	test/sim/command_tests.cpp test/sim/current_driver_tests.cpp \
	test/sim/fixture.h \
	test/sim/machine_tests.cpp \
	test/sim/memory_tests.cpp
test_sim_sim_tests_LDADD = -lze_loader -lgtest_main -lgtest
$(test_sim_sim_tests_OBJECTS): CXXFLAGS += $(quick_cxxflags)
