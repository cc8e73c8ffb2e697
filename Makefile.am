ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(srcdir) -D_GNU_SOURCE -include config.h
AM_CFLAGS = -std=gnu11 -Wall -Wextra -pthread

bin_PROGRAMS =
check_PROGRAMS =
noinst_PROGRAMS =
EXTRA_PROGRAMS =
dist_man_MANS =
CLEANFILES =
EXTRA_DIST = LICENSE

noinst_LIBRARIES = libbase.a

libbase_a_SOURCES = \
	base/buf.c base/buf.h base/check.c base/check.h base/encode.c base/encode.h \
	base/str.c base/str.h base/util.h

include bench/local.mk
include t/local.mk
include tools/local.mk
