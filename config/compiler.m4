dnl C++20, warnings and sanitizers.
AC_DEFUN([UCXZE_CHECK_COMPILER], [
    CXX="$CXX -std=c++20"
    AC_MSG_CHECKING([whether $CXX has C++20])
    AC_COMPILE_IFELSE(
        [AC_LANG_PROGRAM([[#include <span>
                           #include <thread>]], [[std::jthread t; std::span<int> s;]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_ERROR([a C++20 compiler is needed: GCC 11, Clang 14 or newer])])

    BASE_CXXFLAGS="-Wall -Wextra -pthread"
    AC_ARG_ENABLE([werror],
        [AS_HELP_STRING([--enable-werror], [treat warnings as errors])],
        [AS_IF([test "$enableval" = yes], [BASE_CXXFLAGS="$BASE_CXXFLAGS -Werror"])])
    AC_ARG_ENABLE([sanitize],
        [AS_HELP_STRING([--enable-sanitize=LIST], [build with -fsanitize=LIST])],
        [AS_IF([test "$enableval" != no],
               [BASE_CXXFLAGS="$BASE_CXXFLAGS -fsanitize=$enableval -fno-sanitize-recover=all"
                BASE_CXXFLAGS="$BASE_CXXFLAGS -fno-omit-frame-pointer"])])
    AC_SUBST([BASE_CXXFLAGS])
])

dnl UCXZE_PREFIX_FLAGS(NAME, DIR): NAME_CPPFLAGS, NAME_LIBDIR and NAME_LDFLAGS for a library under DIR.
AC_DEFUN([UCXZE_PREFIX_FLAGS], [
    AS_CASE([$2],
        [""|yes|/usr], [],
        [/*], [AS_IF([test -d "$2/include"], [], [AC_MSG_ERROR([$2 has no include folder])])
               $1_LIBDIR=$2/lib
               AS_IF([test -d "$2/lib64"], [$1_LIBDIR=$2/lib64])
               $1_CPPFLAGS="-isystem $2/include"
               $1_LDFLAGS="-L$$1_LIBDIR -Wl,-rpath,$$1_LIBDIR"],
        [AC_MSG_ERROR([expected an absolute folder, not '$2'])])
    AC_SUBST([$1_CPPFLAGS])
    AC_SUBST([$1_LDFLAGS])
])

dnl UCXZE_WITH_FLAGS(NAME, CHECKS): runs CHECKS with NAME's flags in force.
AC_DEFUN([UCXZE_WITH_FLAGS], [
    saved_CPPFLAGS=$CPPFLAGS saved_LDFLAGS=$LDFLAGS saved_LIBS=$LIBS
    CPPFLAGS="$CPPFLAGS $$1_CPPFLAGS" LDFLAGS="$LDFLAGS $$1_LDFLAGS"
    $2
    CPPFLAGS=$saved_CPPFLAGS LDFLAGS=$saved_LDFLAGS LIBS=$saved_LIBS
])
