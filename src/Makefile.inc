moduledir = $(libdir)/ucx
module_LTLIBRARIES =
