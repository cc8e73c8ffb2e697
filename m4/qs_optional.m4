# QS_FEATURE(feature, PREFIX, what it needs, description, check)
# A feature that is on when the check sets qs_found=yes. --enable-feature insists on that.
# Gives HAVE_PREFIX to C and to automake.
AC_DEFUN([QS_FEATURE], [
  AC_ARG_ENABLE([$1], [AS_HELP_STRING([--disable-$1], [leave out $4])],
    [qs_wanted=$enableval], [qs_wanted=auto])
  qs_found=no
  AS_IF([test "$qs_wanted" != no], [$5])
  AS_IF([test "$qs_wanted,$qs_found" = yes,no], [AC_MSG_ERROR([--enable-$1 needs $3])])
  AS_IF([test "$qs_found" = yes], [AC_DEFINE([HAVE_$2], [1], [Build $4.])])
  AM_CONDITIONAL([HAVE_$2], [test "$qs_found" = yes])
])

# QS_OPTIONAL(feature, PREFIX, pkg-config modules, description)
# A feature whose libraries pkg-config knows. Also gives PREFIX_CFLAGS and PREFIX_LIBS.
AC_DEFUN([QS_OPTIONAL], [
  QS_FEATURE([$1], [$2], [$3], [$4],
    [PKG_CHECK_MODULES([$2], [$3], [qs_found=yes], [qs_found=no])])
])
