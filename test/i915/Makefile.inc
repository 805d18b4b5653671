EXTRA_DIST += test/i915/env.sh

if WITH_I915_STUB
check_LTLIBRARIES += test/i915/libi915_stub.la
test_i915_libi915_stub_la_SOURCES = \
    test/i915/batch.cpp test/i915/batch.h \
    test/i915/card.cpp test/i915/card.h \
    test/i915/counters.h \
    test/i915/memory.cpp test/i915/memory.h \
    test/i915/preload.cpp
# It is preloaded into programs that have no sanitizer runtime, such as mpirun.
test_i915_libi915_stub_la_CXXFLAGS = \
    $(filter-out -fsanitize=%,$(AM_CXXFLAGS)) -fvisibility=hidden
# Without -rpath, libtool would make a convenience library.
test_i915_libi915_stub_la_LDFLAGS = -module -avoid-version -rpath $(libdir)
endif
