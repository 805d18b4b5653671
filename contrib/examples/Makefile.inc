if WITH_MPI
noinst_PROGRAMS += contrib/examples/mpi_exchange
contrib_examples_mpi_exchange_SOURCES = contrib/examples/mpi_exchange.cpp
contrib_examples_mpi_exchange_LDADD = -lmpi -lucs -lze_loader
contrib_examples_mpi_exchange_LDFLAGS = $(AM_LDFLAGS) $(MPI_LDFLAGS)
endif
