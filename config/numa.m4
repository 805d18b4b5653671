AC_DEFUN([UCXZE_CHECK_NUMA], [
    AC_CHECK_HEADER([numa.h], [], [AC_MSG_ERROR([libnuma's headers were not found; install libnuma-dev])])
    AC_CHECK_LIB([numa], [numa_available], [:], [AC_MSG_ERROR([libnuma was not found; install libnuma-dev])])
])
