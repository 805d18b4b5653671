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

dnl UCXZE_PREFIX_FLAGS(NAME, DIR, LIBRARY): NAME_CPPFLAGS, NAME_LIBDIR and NAME_LDFLAGS for
dnl libLIBRARY under DIR, and NAME_PREFIX if one was given.
AC_DEFUN([UCXZE_PREFIX_FLAGS], [
    AS_CASE([$2],
        [""|yes], [$1_PREFIX=],
        [no], [AC_MSG_ERROR([lib$3 cannot be left out])],
        [dir=`printf '%s\n' "$2" | sed "s|^~/|$HOME/|"`
         AS_IF([test -d "$dir/include"], [], [AC_MSG_ERROR([$dir has no include folder])])
         $1_PREFIX=`CDPATH= cd "$dir" && pwd`
         AS_CASE([$$1_PREFIX], [*[[\ ,:]]*],
             [AC_MSG_ERROR([the linker cannot take a space, comma or colon in '$$1_PREFIX'])])])
    $1_LIBDIR=${$1_PREFIX:-/usr}/lib
    for dir in "$$1_LIBDIR" "${$1_LIBDIR}64" "$$1_LIBDIR/`$CXX -print-multiarch 2>/dev/null`"; do
        AS_IF([test -f "$dir/lib$3.so"], [$1_LIBDIR=$dir; break])
    done
    AS_IF([test "${$1_PREFIX:-/usr}" != /usr],
        [$1_CPPFLAGS="-isystem $$1_PREFIX/include"
         $1_LDFLAGS="-L$$1_LIBDIR -Wl,-rpath,$$1_LIBDIR"
         DEPENDENCY_OPTIONS="$DEPENDENCY_OPTIONS --with-m4_tolower([$1])=$$1_PREFIX"])
    AC_SUBST([$1_CPPFLAGS])
    AC_SUBST([$1_LDFLAGS])
    AC_SUBST([DEPENDENCY_OPTIONS])
])

dnl UCXZE_WITH_FLAGS(NAME, CHECKS): runs CHECKS with NAME's flags in force.
AC_DEFUN([UCXZE_WITH_FLAGS], [
    saved_CPPFLAGS=$CPPFLAGS saved_LDFLAGS=$LDFLAGS saved_LIBS=$LIBS
    CPPFLAGS="$CPPFLAGS $$1_CPPFLAGS" LDFLAGS="$LDFLAGS $$1_LDFLAGS"
    $2
    CPPFLAGS=$saved_CPPFLAGS LDFLAGS=$saved_LDFLAGS LIBS=$saved_LIBS
])
