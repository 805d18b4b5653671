# The benchmark's programs share this with the ucx_perftest module.
noinst_LTLIBRARIES += src/tools/libperftest_gpus.la
src_tools_libperftest_gpus_la_SOURCES = src/tools/perftest_gpus.cpp src/tools/perftest_gpus.h
src_tools_libperftest_gpus_la_LIBADD = -lze_loader

# Built beside libuct_ze, so that one UCX_PLUGIN_PATH finds both.
noinst_LTLIBRARIES += src/libucx_perftest_ze.la
src_libucx_perftest_ze_la_SOURCES = src/tools/perftest.cpp src/ucx/release/perftest_abi.h
src_libucx_perftest_ze_la_LIBADD = src/tools/libperftest_gpus.la -lucp -luct -lucs
src_libucx_perftest_ze_la_LDFLAGS = \
    $(AM_LDFLAGS) -rpath $(moduledir) -Wl,--version-script=$(srcdir)/src/tools/perftest.map
EXTRA_DIST += src/tools/perftest.map

bin_PROGRAMS += src/tools/ucx_ze_info
src_tools_ucx_ze_info_LDADD = src/libze.la src/tools/libperftest_gpus.la -lze_loader -lucp -luct -lucs
src_tools_ucx_ze_info_SOURCES = \
    src/tools/info/binding.cpp src/tools/info/binding.h \
    src/tools/info/check.cpp src/tools/info/check.h \
    src/tools/info/main.cpp \
    src/tools/info/report.cpp src/tools/info/report.h \
    src/tools/info/serve.cpp \
    src/tools/info/survey.cpp src/tools/info/survey.h \
    src/tools/info/uct_port.cpp src/tools/info/uct_port.h \
    src/tools/info/child_process.cpp src/tools/info/child_process.h

bin_PROGRAMS += src/tools/ucx_ze_run
src_tools_ucx_ze_run_SOURCES = \
    src/tools/run/main.cpp src/tools/run/variables.cpp src/tools/run/variables.h
src_tools_ucx_ze_run_CPPFLAGS = \
    $(AM_CPPFLAGS) -DPROGRAM_FOLDER='"$(bindir)"' -DMODULE_FOLDER='"$(moduledir)"' \
    -DUCX_CONFIG_FOLDER='"$(UCX_CONFIGDIR)"'
