if WITH_MPI
check_PROGRAMS += test/mpi/mpi_tests
test_mpi_mpi_tests_SOURCES = \
    test/mpi/driver_test.cpp \
    test/mpi/main.cpp \
    test/mpi/mpi_test.cpp \
    test/mpi/one_sided_test.cpp \
    test/mpi/ranks.h
test_mpi_mpi_tests_LDADD = test/support/libsupport.la $(MPI_LIBS)
test_mpi_mpi_tests_LDFLAGS = $(suite_ldflags) $(MPI_LDFLAGS)
$(test_mpi_mpi_tests_OBJECTS): CXXFLAGS += $(quick_cxxflags)
endif

if WITH_INTERPOSER
check_PROGRAMS += test/mpi/mpi_table
test_mpi_mpi_table_SOURCES = \
    test/mpi/main.cpp \
    test/mpi/table/collectives_test.cpp \
    test/mpi/table/datatypes_test.cpp \
    test/mpi/table/files_test.cpp \
    test/mpi/table/limits_test.cpp \
    test/mpi/table/messages_test.cpp \
    test/mpi/table/on_devices_test.cpp \
    test/mpi/table/operations_test.cpp \
    test/mpi/table/scene.cpp \
    test/mpi/table/scene.h \
    test/mpi/table/windows_test.cpp
test_mpi_mpi_table_LDADD = $(test_mpi_mpi_tests_LDADD)
test_mpi_mpi_table_LDFLAGS = $(test_mpi_mpi_tests_LDFLAGS)
$(filter test/mpi/table/%,$(test_mpi_mpi_table_OBJECTS)): CXXFLAGS += $(quick_cxxflags)
endif
