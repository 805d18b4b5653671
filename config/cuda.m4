dnl The CUDA toolkit, for the simulated driver's second back end. The plugin never uses it.
AC_DEFUN([UCXZE_CHECK_CUDA], [
    AC_ARG_WITH([cuda],
        [AS_HELP_STRING([--with-cuda=DIR],
            [the CUDA toolkit for the test driver libze_cuda.so (default: /usr/local/cuda, if present)])],
        [], [with_cuda=check])
    AS_CASE([$with_cuda], [check|yes], [CUDA_HOME=/usr/local/cuda], [CUDA_HOME=$with_cuda])
    AC_MSG_CHECKING([for the CUDA toolkit])
    AS_IF([test "$with_cuda" != no && test -f "$CUDA_HOME/include/cuda.h" &&
           test -f "$CUDA_HOME/lib64/stubs/libcuda.so" && test -x "$CUDA_HOME/bin/nvcc"],
        [], [CUDA_HOME=no])
    AC_MSG_RESULT([$CUDA_HOME])
    AS_IF([test "$CUDA_HOME" = no && test "$with_cuda" != no && test "$with_cuda" != check],
        [AC_MSG_ERROR([--with-cuda=$with_cuda: bin/nvcc, include/cuda.h or lib64/stubs/libcuda.so is missing])])
    AC_SUBST([CUDA_HOME])
    AM_CONDITIONAL([WITH_CUDA], [test "$CUDA_HOME" != no])
])
