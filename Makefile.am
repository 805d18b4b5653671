# One non-recursive Makefile; each folder describes itself in a Makefile.inc.
ACLOCAL_AMFLAGS = -I config

AM_CPPFLAGS = -I$(srcdir) -I$(srcdir)/src $(UCX_CPPFLAGS) $(ZE_CPPFLAGS) $(MPI_CPPFLAGS)
AM_CXXFLAGS = $(BASE_CXXFLAGS)
AM_LDFLAGS = $(UCX_LDFLAGS) $(ZE_LDFLAGS)

bin_PROGRAMS =
pkglibexec_PROGRAMS =
noinst_PROGRAMS =
noinst_LTLIBRARIES =
check_PROGRAMS =
check_LTLIBRARIES =
EXTRA_PROGRAMS =
CLEANFILES = $(EXTRA_PROGRAMS)
EXTRA_DIST = CONTRIBUTING.md LICENSE NEWS README.md

include src/Makefile.inc
include contrib/benchmark/Makefile.inc
include contrib/examples/Makefile.inc
if WITH_TESTS
include test/Makefile.inc
endif
include config/install.inc

.PHONY: test-programs
test-programs: all $(check_LTLIBRARIES) $(check_PROGRAMS)
