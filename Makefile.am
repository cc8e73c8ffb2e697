ACLOCAL_AMFLAGS = -I m4
ARFLAGS = cr

AM_CPPFLAGS = -I$(srcdir) -D_GNU_SOURCE -include config.h $(FORTIFY_CPPFLAGS) \
	$(EVENT_CFLAGS) $(XXHASH_CFLAGS) $(OPENSSL_CFLAGS) $(SASL_CFLAGS) $(SYSTEMD_CFLAGS) \
	$(ZSTD_CFLAGS) $(SECCOMP_CFLAGS)
# A chunk is read as an item, a piece or a free chunk in turn, hence no strict aliasing.
# Pairing the fields of small structs into vectors stalls the loads that follow their stores.
AM_CFLAGS = -std=gnu11 -Wall -Wextra -pthread -fno-strict-aliasing -fno-tree-slp-vectorize \
	$(EXTRA_CFLAGS)
AM_LDFLAGS = $(EXTRA_LDFLAGS)

bin_PROGRAMS = memcached
check_PROGRAMS =
noinst_PROGRAMS =
EXTRA_PROGRAMS =
dist_man_MANS =
CLEANFILES =
EXTRA_DIST = LICENSE

# Each layer is a library, so that a call upwards fails to link in the tests.
noinst_LIBRARIES = libprotocol.a libengine.a libbase.a
ENGINE_LIBS = libengine.a libbase.a $(ZSTD_LIBS) $(AIO_LIBS)
PROTOCOL_LIBS = libprotocol.a $(ENGINE_LIBS) $(SASL_LIBS)

memcached_SOURCES = memcached.c thread.c thread.h
memcached_LDADD = $(PROTOCOL_LIBS) $(EVENT_LIBS) $(OPENSSL_LIBS) $(SYSTEMD_LIBS) $(SECCOMP_LIBS)

libprotocol_a_SOURCES = \
	proto.c proto.h request.h reply.c reply.h upload.c upload.h command.c command.h \
	proto_text.c proto_meta.c meta_flags.c meta_flags.h proto_bin.c

libengine_a_SOURCES = \
	cache.c cache.h items.c items.h assoc.c assoc.h slabs.c slabs.h hash.c hash.h

libbase_a_SOURCES = \
	base/binary_protocol.h base/ranked.h base/real_time.h \
	base/buf.c base/buf.h base/check.c base/check.h base/clock.c base/clock.h \
	base/cmdline.c base/cmdline.h base/config_file.c base/config_file.h \
	base/encode.c base/encode.h base/grants.c base/grants.h \
	base/help.c base/help.h base/lock.c base/lock.h \
	base/log.c base/log.h base/match.h base/options.c base/options.h base/region.c base/region.h \
	base/settings.def base/settings.h base/stats.c base/stats.def base/stats.h \
	base/str.c base/str.h base/util.h base/wait.h base/heap.h base/list.h \
	base/quantity.c base/quantity.h base/system_memory.c base/system_memory.h

include admin/local.mk
include engine/local.mk
include net/local.mk
include service/local.mk
include bench/local.mk
include t/local.mk
include tools/local.mk
