# QS_ADD_FLAGS(VARIABLE, flags)
# Appends each flag with which a program builds cleanly.
AC_DEFUN([QS_ADD_FLAGS], [
  qs_saved_CFLAGS=$CFLAGS
  for qs_flag in $2; do
    AC_MSG_CHECKING([whether $CC takes $qs_flag])
    CFLAGS="$qs_saved_CFLAGS -Werror $qs_flag"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([#include <string.h>])],
      [AC_MSG_RESULT([yes]); $1="$$1 $qs_flag"], [AC_MSG_RESULT([no])])
  done
  CFLAGS=$qs_saved_CFLAGS
  AC_SUBST([$1])
])
