moduledir = $(libdir)/ucx
module_LTLIBRARIES =
include src/tools/Makefile.inc
