AC_INIT([quickslab], [0.2.0])
AC_CONFIG_SRCDIR([memcached.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

: "${CFLAGS=-O2 -g}"
AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_SED
PKG_PROG_PKG_CONFIG
AC_ARG_VAR([CC_FOR_BUILD], [when cross-compiling, the C compiler for this machine])
: "${CC_FOR_BUILD=cc}"
AM_CONDITIONAL([CROSS_COMPILING], [test "$cross_compiling" = yes])

AC_CHECK_SIZEOF([void *])
AS_IF([test "$ac_cv_sizeof_void_p" != 8], [AC_MSG_ERROR([quickslab needs a 64-bit system])])

QS_ADD_FLAGS([EXTRA_CFLAGS], [-fPIE -fstack-protector-strong -fstack-clash-protection])
QS_ADD_FLAGS([EXTRA_LDFLAGS], [-pie -Wl,-z,relro -Wl,-z,now -Wl,--as-needed])
# musl takes the size of a thread's stack from here, and would otherwise give it 128 KB.
QS_ADD_FLAGS([EXTRA_LDFLAGS], [-Wl,-z,stack-size=0x800000])
# A distribution may have chosen its own level, and the sanitizers do better without.
AS_CASE(["$CPPFLAGS $CFLAGS"], [*_FORTIFY_SOURCE*|*-fsanitize=*], [],
  [QS_ADD_FLAGS([FORTIFY_CPPFLAGS], [-D_FORTIFY_SOURCE=2])])
# On x86, gcc clears a struct of 100 bytes with an instruction that takes longer to start than a
# loop takes to finish.
QS_ADD_FLAGS([EXTRA_CFLAGS], [[-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign]])
# It copies a value with the same kind of instruction when it knows a bound on the length. The C
# library is much quicker.
QS_ADD_FLAGS([EXTRA_CFLAGS], [[-mmemcpy-strategy=libcall:-1:noalign]])
# A request crosses many small files; link-time optimisation makes one path of them.
AS_CASE(["$CC $CFLAGS"], [*clang*|*-fsanitize=*|*-fno-lto*], [],
  [QS_ADD_FLAGS([EXTRA_CFLAGS], [-flto=auto])])

LIBS="-lm $LIBS"
PKG_CHECK_MODULES([EVENT], [libevent >= 2.1])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8])

QS_OPTIONAL([tls], [OPENSSL], [openssl >= 3], [TLS, through OpenSSL])
QS_OPTIONAL([sasl], [SASL], [libsasl2], [login through Cyrus SASL])
QS_OPTIONAL([systemd], [SYSTEMD], [libsystemd], [readiness and socket activation])
QS_OPTIONAL([compression], [ZSTD], [libzstd >= 1.4], [compression, through Zstandard])
# libaio comes without a file for pkg-config.
QS_FEATURE([flash], [AIO], [libaio], [the flash tier, through libaio],
  [AC_CHECK_LIB([aio], [io_submit], [qs_found=yes; AC_SUBST([AIO_LIBS], [-laio])])])
QS_OPTIONAL([seccomp], [SECCOMP], [libseccomp], [-o drop_privileges, through libseccomp])
QS_OPTIONAL([mcctl], [MCCTL], [libmemcached ncursesw zlib], [mcctl, the tool for pools])
QS_OPTIONAL([unit-tests], [CMOCKA], [cmocka], [the C tests])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
