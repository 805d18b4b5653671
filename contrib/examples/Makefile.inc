examples = contrib/examples/ucp_active_messages contrib/examples/ucp_remote_read
contrib_examples_ucp_active_messages_SOURCES = \
    contrib/examples/ucp_active_messages.cpp contrib/examples/ucp_pair.h contrib/examples/gpu.h
contrib_examples_ucp_active_messages_LDADD = -lucp -lucs -lze_loader
contrib_examples_ucp_remote_read_SOURCES = contrib/examples/ucp_remote_read.cpp
contrib_examples_ucp_remote_read_LDADD = -lucp -lucs -lze_loader

if WITH_MPI
examples += contrib/examples/mpi_exchange contrib/examples/mpi_halo contrib/examples/mpi_one_sided
contrib_examples_mpi_exchange_SOURCES = contrib/examples/mpi_exchange.cpp
contrib_examples_mpi_exchange_LDADD = $(MPI_LDFLAGS) $(MPI_LIBS) -lucs -lze_loader
contrib_examples_mpi_halo_SOURCES = contrib/examples/mpi_halo.cpp
contrib_examples_mpi_halo_LDADD = $(MPI_LDFLAGS) $(MPI_LIBS) -lze_loader
contrib_examples_mpi_one_sided_SOURCES = contrib/examples/mpi_one_sided.cpp
contrib_examples_mpi_one_sided_LDADD = $(MPI_LDFLAGS) $(MPI_LIBS) -lze_loader
endif

pkglibexec_PROGRAMS += $(examples)
