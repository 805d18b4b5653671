noinst_LTLIBRARIES += test/kernels/libon_cpu.la
test_kernels_libon_cpu_la_SOURCES = test/kernels/on_cpu.cpp test/kernels/on_cpu.h
test_kernels_libon_cpu_la_LDFLAGS =
test_kernels_libon_cpu_la_CXXFLAGS = $(AM_CXXFLAGS) -fvisibility=hidden -ffp-contract=off

EXTRA_DIST += test/kernels/on_cuda.cu
CLEANFILES += test/kernels/on_cuda.ptx
test/kernels/on_cuda.ptx: test/kernels/on_cuda.cu $(kernel_sources) $(kernel_folder)/interface.h
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CUDA_HOME)/bin/nvcc -ptx -fmad=false -I$(srcdir)/src -o $@ $<
