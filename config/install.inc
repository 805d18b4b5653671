# UCX may have Level Zero modules of its own under our names, so ours carry a mark, and a script
# installs and removes them in place of libtool.
moduledir = $(libdir)/ucx
modules = libuct_ze libucx_perftest_ze
src_libuct_ze_la_SOURCES += src/tools/module_mark.cpp
src_libucx_perftest_ze_la_SOURCES += src/tools/module_mark.cpp
libraries = libucx_ze_preload $(mpi_modules)
place_modules = $(SHELL) $(srcdir)/config/place_modules.sh

install-exec-hook: $(modules:%=src/%.la) $(libraries:%=src/%.la)
	$(AM_V_at)INSTALL="$(INSTALL_PROGRAM)" $(place_modules) install "$(DESTDIR)$(moduledir)" $(modules)
	$(INSTALL_PROGRAM) src/.libs/$(core_library) "$(DESTDIR)$(moduledir)"
	$(INSTALL_PROGRAM) $(libraries:%=src/.libs/%.so) "$(DESTDIR)$(moduledir)"
	$(AM_V_at)$(place_modules) link "$(DESTDIR)$(libdir)/openmpi" $(components)
	@test "$(libdir)" -ef "$(UCX_LIBDIR)" || \
	    echo "For UCX to find the plugin, use ucx_ze_run, or: export UCX_PLUGIN_PATH=$(moduledir)"

uninstall-local:
	$(AM_V_at)$(place_modules) uninstall "$(DESTDIR)$(moduledir)" $(modules)
	$(AM_V_at)$(place_modules) uninstall "$(DESTDIR)$(libdir)/openmpi" $(components)
	rm -f $(libraries:%="$(DESTDIR)$(moduledir)/%.so")
	rm -f "$(DESTDIR)$(moduledir)/$(core_library)" $(suites:%="$(DESTDIR)$(pkglibexecdir)/%")

dist_pkgdata_DATA = contrib/ucx.conf

# The suites that can accept a node: they run on whichever driver is there.
suites = ze_tests mpi_tests mpi_table
built_suites = $(filter $(addprefix %/,$(suites)),$(check_PROGRAMS))

.PHONY: install-tests
install-tests: $(built_suites)
	@test -n "$^" || { echo "The suites need GoogleTest: install it and configure again"; exit 1; }
	$(MKDIR_P) "$(DESTDIR)$(pkglibexecdir)"
	$(INSTALL_PROGRAM) $^ "$(DESTDIR)$(pkglibexecdir)"

if WITH_TESTS
check-local: all test/ze_tests
	PATH="$(UCX_BINDIR):$$PATH" UCX_PLUGIN_PATH="$(abs_builddir)/src/.libs" UCX_NET_DEVICES=lo \
	    ZE_ENABLE_ALT_DRIVERS="$(abs_builddir)/test/sim/.libs/libze_sim.so" \
	    test/ze_tests --gtest_brief=1 --gtest_filter='-host_abi.*:*_large.*'
endif

AM_DISTCHECK_CONFIGURE_FLAGS = $(DEPENDENCY_OPTIONS)
EXTRA_DIST += \
    .ci/run .clang-format .clang-tidy .gitignore .ruff.toml docs \
    config/place_modules.sh contrib/bench contrib/build_kernels contrib/check_layers contrib/run contrib/setup.sh contrib/test \
    test/tools/info_rename.cpp $(wildcard $(srcdir)/test/clients/*.cpp $(srcdir)/test/clients/*.f90) \
    $(wildcard $(srcdir)/contrib/*/*.py $(srcdir)/test/*/*.py $(srcdir)/test/*/*.sh)
