dnl What only the tests need.
AC_DEFUN([UCXZE_CHECK_TEST_TOOLS], [
    AC_ARG_ENABLE([tests],
        [AS_HELP_STRING([--disable-tests], [build no tests and no simulated driver])],
        [], [enable_tests=auto])
    AS_IF([test "$enable_tests" != no],
        [AC_CHECK_HEADER([gtest/gtest.h], [enable_tests=yes],
            [AS_IF([test "$enable_tests" = yes],
                [AC_MSG_ERROR([GoogleTest was not found; install libgtest-dev])],
                [AC_MSG_NOTICE([without GoogleTest, no tests and no simulated driver are built])])])])
    AM_CONDITIONAL([WITH_TESTS], [test "$enable_tests" = yes])
    AC_CHECK_HEADER([libdrm/i915_drm.h])
    AM_CONDITIONAL([WITH_STUBS], [test "$ac_cv_header_libdrm_i915_drm_h" = yes])
])
