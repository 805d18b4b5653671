dnl The Level Zero loader, API 1.4 or newer.
AC_DEFUN([UCXZE_CHECK_LEVEL_ZERO], [
    AC_ARG_WITH([ze], [AS_HELP_STRING([--with-ze=DIR], [the Level Zero loader and its headers])])
    UCXZE_PREFIX_FLAGS([ZE], [$with_ze], [ze_loader])
    UCXZE_WITH_FLAGS([ZE], [
        AC_CHECK_HEADER([level_zero/ze_api.h], [],
            [AC_MSG_ERROR([Level Zero's headers were not found; install libze-dev or use --with-ze=DIR])])
        AC_CHECK_DECL([ZE_API_VERSION_1_4], [],
            [AC_MSG_ERROR([Level Zero's headers are too old: API 1.4 or newer is needed])],
            [#include <level_zero/ze_api.h>])
        AC_CHECK_LIB([ze_loader], [zeInit], [],
            [AC_MSG_ERROR([libze_loader was not found; install libze-dev or use --with-ze=DIR])])
    ])
])
