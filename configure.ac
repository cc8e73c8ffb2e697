AC_INIT([quickslab], [0.1.0])
AC_CONFIG_SRCDIR([base/str.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

: "${CFLAGS=-O2 -g}"
AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
PKG_PROG_PKG_CONFIG

AC_SEARCH_LIBS([__b64_pton], [resolv], [], [AC_MSG_ERROR([base64 from libresolv is missing])])
AC_SEARCH_LIBS([pow], [m])
PKG_CHECK_MODULES([EVENT], [libevent >= 2.1])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8])

QS_OPTIONAL([tls], [OPENSSL], [openssl >= 3], [TLS, through OpenSSL])
QS_OPTIONAL([sasl], [SASL], [libsasl2], [login through Cyrus SASL])
QS_OPTIONAL([systemd], [SYSTEMD], [libsystemd], [readiness and socket activation])
QS_OPTIONAL([mcctl], [MCCTL], [libmemcached ncursesw], [mcctl, the tool for pools])
QS_OPTIONAL([unit-tests], [CMOCKA], [cmocka], [the C tests])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
