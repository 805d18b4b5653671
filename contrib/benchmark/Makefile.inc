# The programs that contrib/bench runs; built only by `make bench-programs`.
measure_sources = \
    contrib/benchmark/programs/arenas.cpp contrib/benchmark/programs/arenas.h \
    contrib/benchmark/programs/copy_engine.cpp contrib/benchmark/programs/copy_engine.h \
    contrib/benchmark/programs/gpu_memory.cpp contrib/benchmark/programs/gpu_memory.h \
    contrib/benchmark/programs/link.cpp contrib/benchmark/programs/link.h \
    contrib/benchmark/programs/main.cpp \
    contrib/benchmark/programs/point.cpp contrib/benchmark/programs/point.h \
    contrib/benchmark/programs/raw_link.cpp \
    contrib/benchmark/programs/release_stack.h \
    contrib/benchmark/programs/sampling.h \
    contrib/benchmark/programs/sweep.cpp contrib/benchmark/programs/sweep.h \
    contrib/benchmark/programs/team.h \
    contrib/benchmark/programs/two_sided.h \
    contrib/benchmark/programs/ucp_link.cpp \
    contrib/benchmark/programs/uct_link.cpp
# The limit launches the plugin's own kernel.
kernel_objects = src/base/kernel/libze_la-copy_list.lo src/base/kernel/libze_la-spirv.lo
# Naming UCX ahead of MPI, under a RUNPATH, lets LD_LIBRARY_PATH swap in another UCX even
# where MPI has an RPATH to its own.
measure_ldflags = $(AM_LDFLAGS) -Wl,--enable-new-dtags
measure_ldadd = src/tools/libperftest_gpus.la $(kernel_objects) -lucp -luct -lucs

bench_programs = contrib/benchmark/measure
EXTRA_PROGRAMS += contrib/benchmark/measure contrib/benchmark/measure_mpi
contrib_benchmark_measure_SOURCES = $(measure_sources) contrib/benchmark/programs/socket_team.cpp
contrib_benchmark_measure_LDFLAGS = $(measure_ldflags)
contrib_benchmark_measure_LDADD = $(measure_ldadd)

contrib_benchmark_measure_mpi_SOURCES = $(measure_sources) contrib/benchmark/programs/mpi_team.cpp
contrib_benchmark_measure_mpi_LDFLAGS = $(measure_ldflags) $(MPI_LDFLAGS)
contrib_benchmark_measure_mpi_LDADD = $(measure_ldadd) $(MPI_LIBS)

EXTRA_PROGRAMS += contrib/benchmark/measure_collectives
contrib_benchmark_measure_collectives_SOURCES = \
    contrib/benchmark/programs/collectives.cpp contrib/benchmark/programs/gpu_memory.cpp
contrib_benchmark_measure_collectives_LDFLAGS = $(measure_ldflags) $(MPI_LDFLAGS)
contrib_benchmark_measure_collectives_LDADD = src/tools/libperftest_gpus.la -lucs $(MPI_LIBS)
if WITH_MPI
bench_programs += contrib/benchmark/measure_mpi contrib/benchmark/measure_collectives
endif

.PHONY: bench-programs
bench-programs: all $(check_LTLIBRARIES) $(bench_programs)
