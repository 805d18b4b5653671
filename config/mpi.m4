dnl The MPI that the interposer is built for, and the examples, tests and benchmark with it.
dnl Open MPI's components need none.
AC_DEFUN([UCXZE_CHECK_MPI], [
    AC_ARG_WITH([mpi],
        [AS_HELP_STRING([--with-mpi=DIR],
            [the MPI that programs use @<:@the one in UCX's prefix, or that of mpicc@:>@])],
        [], [with_mpi=yes])
    AS_IF([test "$with_mpi" = yes], [
        with_mpi=no
        for dir in `mpicc --showme:incdirs 2>/dev/null` "$UCX_PREFIX/include"; do
            AS_IF([test -f "$dir/mpi.h" && test -d "$dir/../include"], [with_mpi=${dir%/include}])
        done
    ])
    has_open_mpi=no
    AS_IF([test "$with_mpi" != no], [
        UCXZE_PREFIX_FLAGS([MPI], [$with_mpi], [mpi])
        UCXZE_WITH_FLAGS([MPI], [
            AC_CHECK_HEADER([mpi.h], [], [AC_MSG_ERROR([mpi.h was not found under $with_mpi])])
            AC_PREPROC_IFELSE(
                [AC_LANG_SOURCE([[#include <mpi.h>
                                  #if !defined OPEN_MPI || OMPI_MAJOR_VERSION < 5
                                  #error
                                  #endif]])],
                [has_open_mpi=yes])
        ])
        dnl Open MPI 6.0 keeps its predefined handles in a second library.
        MPI_LIBS=-lmpi
        AS_IF([test -f "$MPI_LIBDIR/libopen_mpi.so"], [MPI_LIBS="-lmpi -lopen_mpi"])
        MPI_SONAME=`$OBJDUMP -p "$MPI_LIBDIR/libmpi.so" | sed -n 's/^ *SONAME *//p'`
    ])
    AS_IF([test "$has_open_mpi" = no],
        [AC_MSG_NOTICE([without Open MPI 5 or newer (--with-mpi=DIR), the MPI interposer is not built])])
    AC_SUBST([MPI_LIBS])
    AC_SUBST([MPI_SONAME])
    AM_CONDITIONAL([WITH_MPI], [test "$with_mpi" != no])
    AM_CONDITIONAL([WITH_INTERPOSER], [test "$has_open_mpi" = yes])
])
