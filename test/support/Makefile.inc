check_LTLIBRARIES += test/support/libsupport.la
test_support_libsupport_la_SOURCES = \
    test/support/buffer.cpp test/support/buffer.h \
    test/support/check.cpp test/support/check.h \
    test/support/fixtures/conversation.cpp test/support/fixtures/conversation.h \
    test/support/driver.cpp test/support/driver.h \
    test/support/gpu.cpp test/support/gpu.h \
    test/support/output.cpp test/support/output.h \
    test/support/owner.cpp test/support/owner.h \
    test/support/peer.cpp test/support/peer.h \
    test/support/process.cpp test/support/process.h \
    test/support/fixtures/segment.cpp test/support/fixtures/segment.h \
    test/support/spy.cpp test/support/spy.h \
    test/support/traffic.cpp test/support/traffic.h \
    test/support/ucp.cpp test/support/ucp.h \
    test/support/uct.cpp test/support/uct.h \
    test/support/support.h
test_support_libsupport_la_LIBADD = test/libtags.la -lucp -luct -lucs -lze_loader -lgtest -ldl

# The plugin must find the spy's definitions of the loader's symbols in the program.
suite_ldflags = $(AM_LDFLAGS) -no-install -export-dynamic

# Tests spend their time in the compiler, except for filling and comparing buffers.
quick_cxxflags = -O0 -g0
$(test_support_libsupport_la_OBJECTS): CXXFLAGS += $(quick_cxxflags)
test/support/buffer.lo: quick_cxxflags = -g0
