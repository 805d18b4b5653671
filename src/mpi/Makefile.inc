# All of these are built beside the core. Open MPI finds its components by their file names.
components = mca_accelerator_ze mca_op_ze
mpi_modules = $(components)
mpi_module_ldflags = \
    $(AM_LDFLAGS) -module -avoid-version -rpath $(moduledir) -Wl,-z,nodelete $(link_core)

noinst_LTLIBRARIES += src/mpi/libompi.la
src_mpi_libompi_la_SOURCES = \
    src/mpi/ompi/abi.h src/mpi/ompi/library.cpp src/mpi/ompi/library.h src/tools/module_mark.cpp
src_mpi_libompi_la_LIBADD = -lucs -ldl

# A link in Open MPI's own folder has that for its origin.
component_ldflags = \
    $(mpi_module_ldflags) -Wl,-rpath,'$$ORIGIN/../ucx' \
    -Wl,--version-script=$(srcdir)/src/mpi/ompi/component.map
noinst_LTLIBRARIES += src/mca_accelerator_ze.la src/mca_op_ze.la
src_mca_accelerator_ze_la_SOURCES = \
    src/mpi/ompi/accelerator.cpp src/mpi/ompi/worker_fence.cpp src/mpi/ompi/worker_fence.h
src_mca_accelerator_ze_la_LIBADD = src/mpi/libompi.la
src_mca_accelerator_ze_la_LDFLAGS = $(component_ldflags)
EXTRA_src_mca_accelerator_ze_la_DEPENDENCIES = src/libucx_ze_core.la
src_mca_op_ze_la_SOURCES = src/mpi/ompi/op.cpp
src_mca_op_ze_la_LIBADD = src/mpi/libompi.la
src_mca_op_ze_la_LDFLAGS = $(component_ldflags)
EXTRA_src_mca_op_ze_la_DEPENDENCIES = src/libucx_ze_core.la

if WITH_INTERPOSER
mpi_modules += libucx_ze_mpi libucx_ze_mpi_calls
noinst_LTLIBRARIES += src/libucx_ze_mpi.la src/libucx_ze_mpi_calls.la

src_libucx_ze_mpi_la_SOURCES = src/mpi/interposer/entry_points.cpp src/tools/module_mark.cpp
src_libucx_ze_mpi_la_CXXFLAGS = $(preloaded_cxxflags) -DUCXZE_MPI_SONAME='"$(MPI_SONAME)"'
src_libucx_ze_mpi_la_LIBADD = -ldl -lpthread
src_libucx_ze_mpi_la_LINK = $(link_preloaded)

src_libucx_ze_mpi_calls_la_CXXFLAGS = $(AM_CXXFLAGS) -fvisibility-inlines-hidden
src_libucx_ze_mpi_calls_la_LIBADD = src/mpi/libompi.la $(MPI_LIBS)
EXTRA_src_libucx_ze_mpi_calls_la_DEPENDENCIES = src/libucx_ze_core.la
src_libucx_ze_mpi_calls_la_LDFLAGS = \
    $(mpi_module_ldflags) $(MPI_LDFLAGS) \
    -Wl,--version-script=$(srcdir)/src/mpi/interposer/wrappers.map
src_libucx_ze_mpi_calls_la_SOURCES = \
    src/mpi/interposer/announcement.h \
    src/mpi/interposer/attach.cpp \
    src/mpi/interposer/calls.h \
    src/mpi/interposer/collectives.cpp \
    src/mpi/interposer/datatype.cpp \
    src/mpi/interposer/datatype.h \
    src/mpi/interposer/device_collectives.cpp \
    src/mpi/interposer/device_collectives.h \
    src/mpi/interposer/files.cpp \
    src/mpi/interposer/intercept.cpp \
    src/mpi/interposer/intercept.h \
    src/mpi/interposer/kernel_operation.cpp \
    src/mpi/interposer/kernel_operation.h \
    src/mpi/interposer/node_comm.cpp \
    src/mpi/interposer/node_comm.h \
    src/mpi/interposer/one_sided.cpp \
    src/mpi/interposer/packing.cpp \
    src/mpi/interposer/peers.cpp \
    src/mpi/interposer/peers.h \
    src/mpi/interposer/pending.cpp \
    src/mpi/interposer/pending.h \
    src/mpi/interposer/point_to_point.cpp \
    src/mpi/interposer/requests.cpp \
    src/mpi/interposer/runs.h \
    src/mpi/interposer/staging.cpp \
    src/mpi/interposer/staging.h \
    src/mpi/interposer/type_contents.cpp \
    src/mpi/interposer/type_contents.h
endif

EXTRA_DIST += src/mpi/interposer/wrappers.map src/mpi/ompi/component.map

.PHONY: mpi-modules
mpi-modules: $(mpi_modules:%=src/%.la) src/tools/ucx_ze_run
