if WITH_STUBS
# The stubs are preloaded into programs that have no sanitizer runtime, such as mpirun.
stub_cxxflags = $(filter-out -fsanitize=%,$(AM_CXXFLAGS)) -fvisibility=hidden
# Without -rpath, libtool would make a convenience library.
stub_ldflags = -module -avoid-version -rpath $(libdir)

check_LTLIBRARIES += test/stub/libcard.la test/stub/libi915_stub.la
test_stub_libcard_la_SOURCES = \
    test/stub/builtin_kernels.cpp test/stub/builtin_kernels.h \
    test/stub/card.cpp test/stub/card.h \
    test/stub/counters.h \
    test/stub/engine.cpp test/stub/engine.h \
    test/stub/gpu_memory.cpp test/stub/gpu_memory.h \
    test/stub/memory.cpp test/stub/memory.h \
    test/stub/own_kernels.cpp test/stub/own_kernels.h \
    test/stub/preload.cpp \
    test/kernels/on_cpu.cpp
test_stub_libcard_la_CXXFLAGS = $(stub_cxxflags) -ffp-contract=off
test_stub_libcard_la_LDFLAGS =

test_stub_libi915_stub_la_SOURCES = test/stub/i915.cpp
test_stub_libi915_stub_la_CXXFLAGS = $(stub_cxxflags)
test_stub_libi915_stub_la_LDFLAGS = $(stub_ldflags)
test_stub_libi915_stub_la_LIBADD = test/stub/libcard.la

# Built by test/stub/env.sh, once it has fetched the kernel's header with the driver.
EXTRA_LTLIBRARIES = test/stub/libxe_stub.la
CLEANFILES += $(EXTRA_LTLIBRARIES)
test_stub_libxe_stub_la_SOURCES = \
    test/stub/modules.cpp test/stub/xe.cpp test/stub/xe_queries.cpp test/stub/xe_queries.h
test_stub_libxe_stub_la_CPPFLAGS = $(AM_CPPFLAGS) -isystem $(srcdir)/.deps/testing/include
test_stub_libxe_stub_la_CXXFLAGS = $(stub_cxxflags)
test_stub_libxe_stub_la_LDFLAGS = $(stub_ldflags)
test_stub_libxe_stub_la_LIBADD = test/stub/libcard.la
endif
