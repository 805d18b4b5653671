dnl Known releases only: src/ucx declares private layouts that change between releases.
AC_DEFUN([UCXZE_CHECK_UCX], [
    AC_ARG_WITH([ucx], [AS_HELP_STRING([--with-ucx=DIR], [the UCX installation, 1.17 to 1.23, to plug into])])
    UCXZE_PREFIX_FLAGS([UCX], [$with_ucx], [uct])
    UCXZE_WITH_FLAGS([UCX], [
        AC_CHECK_HEADER([uct/api/uct.h], [],
            [AC_MSG_ERROR([UCX's headers were not found; name UCX with --with-ucx=DIR])])
        AC_COMPUTE_INT([ucx_major], [UCT_VERNO_MAJOR], [#include <uct/api/version.h>])
        AC_COMPUTE_INT([ucx_minor], [UCT_VERNO_MINOR], [#include <uct/api/version.h>])
        AS_IF([test "$ucx_major" != 1 || test "$ucx_minor" -lt 17 || test "$ucx_minor" -gt 23],
            [AC_MSG_ERROR([UCX 1.17 to 1.23 is needed, found $ucx_major.$ucx_minor; use --with-ucx=DIR])])
        AC_CHECK_LIB([uct], [uct_query_components], [],
            [AC_MSG_ERROR([libuct was not found; name UCX with --with-ucx=DIR])], [-lucs])
    ])
    AC_SUBST([UCX_LIBDIR])
    AC_SUBST([UCX_BINDIR], [${UCX_PREFIX:-/usr}/bin])
    AC_SUBST([UCX_CONFIGDIR], [${UCX_PREFIX%/usr}/etc/ucx])

    dnl UCX looks for modules beside its own libraries, so that is where they go unless told.
    AS_IF([test -n "$UCX_PREFIX" && test "$prefix" = NONE], [prefix=$UCX_PREFIX])
    AS_IF([test "$prefix" -ef "${UCX_PREFIX:-/usr}" && test "$libdir" = '${exec_prefix}/lib'],
        [libdir='${exec_prefix}'${UCX_LIBDIR@%:@"${UCX_PREFIX:-/usr}"}])
])
