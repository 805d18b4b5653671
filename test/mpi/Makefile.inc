if WITH_MPI
check_PROGRAMS += test/mpi/mpi_tests
test_mpi_mpi_tests_SOURCES = \
    test/mpi/driver_test.cpp \
    test/mpi/mpi_test.cpp \
    test/mpi/one_sided_test.cpp \
    test/mpi/ranks.h
test_mpi_mpi_tests_LDADD = test/support/libsupport.la -lmpi
test_mpi_mpi_tests_LDFLAGS = $(suite_ldflags) $(MPI_LDFLAGS)
$(test_mpi_mpi_tests_OBJECTS): CXXFLAGS += $(quick_cxxflags)
endif
