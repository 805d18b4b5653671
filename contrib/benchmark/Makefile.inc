# The programs that contrib/bench runs; built only by `make bench-programs`.
measure_sources = \
    contrib/benchmark/arenas.cpp contrib/benchmark/arenas.h \
    contrib/benchmark/copy_engine.cpp contrib/benchmark/copy_engine.h \
    contrib/benchmark/gpu_memory.cpp contrib/benchmark/gpu_memory.h \
    contrib/benchmark/link.cpp contrib/benchmark/link.h \
    contrib/benchmark/main.cpp \
    contrib/benchmark/point.cpp contrib/benchmark/point.h \
    contrib/benchmark/raw_link.cpp \
    contrib/benchmark/release_stack.h \
    contrib/benchmark/sweep.cpp contrib/benchmark/sweep.h \
    contrib/benchmark/team.h \
    contrib/benchmark/two_sided.h \
    contrib/benchmark/ucp_link.cpp \
    contrib/benchmark/uct_link.cpp
# Naming UCX ahead of MPI, under a RUNPATH, lets LD_LIBRARY_PATH swap in another UCX even
# where MPI has an RPATH to its own.
measure_ldflags = $(AM_LDFLAGS) -Wl,--enable-new-dtags
measure_ldadd = src/tools/libperftest_gpus.la -lucp -luct -lucs

bench_programs = contrib/benchmark/measure
EXTRA_PROGRAMS += contrib/benchmark/measure contrib/benchmark/measure_mpi
contrib_benchmark_measure_SOURCES = $(measure_sources) contrib/benchmark/socket_team.cpp
contrib_benchmark_measure_LDFLAGS = $(measure_ldflags)
contrib_benchmark_measure_LDADD = $(measure_ldadd)

contrib_benchmark_measure_mpi_SOURCES = $(measure_sources) contrib/benchmark/mpi_team.cpp
contrib_benchmark_measure_mpi_LDFLAGS = $(measure_ldflags) $(MPI_LDFLAGS)
contrib_benchmark_measure_mpi_LDADD = $(measure_ldadd) -lmpi
if WITH_MPI
bench_programs += contrib/benchmark/measure_mpi
endif

.PHONY: bench-programs
bench-programs: all $(check_LTLIBRARIES) $(bench_programs)
