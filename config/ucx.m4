dnl UCX 1.22 exactly: src/ucx declares private layouts that change between releases.
AC_DEFUN([UCXZE_CHECK_UCX], [
    AC_ARG_WITH([ucx], [AS_HELP_STRING([--with-ucx=DIR], [the UCX 1.22 installation to plug into])])
    UCXZE_PREFIX_FLAGS([UCX], [$with_ucx])
    UCXZE_WITH_FLAGS([UCX], [
        AC_CHECK_HEADER([uct/api/uct.h], [],
            [AC_MSG_ERROR([UCX's headers were not found; name UCX 1.22 with --with-ucx=DIR])])
        AC_COMPUTE_INT([ucx_major], [UCT_VERNO_MAJOR], [#include <uct/api/version.h>])
        AC_COMPUTE_INT([ucx_minor], [UCT_VERNO_MINOR], [#include <uct/api/version.h>])
        AS_IF([test "$ucx_major.$ucx_minor" != 1.22],
            [AC_MSG_ERROR([UCX 1.22 is needed, found $ucx_major.$ucx_minor; use --with-ucx=DIR])])
        AC_CHECK_LIB([uct], [uct_query_components], [],
            [AC_MSG_ERROR([libuct was not found; name UCX 1.22 with --with-ucx=DIR])], [-lucs])
    ])
])
