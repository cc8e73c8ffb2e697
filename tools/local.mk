# mcctl, the tool for pools.
if HAVE_MCCTL
bin_PROGRAMS += mcctl
dist_man_MANS += doc/mcctl.1
bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = tools/mcctl/completion/mcctl
endif

mcctl_SOURCES = \
	tools/mcctl/batch.c tools/mcctl/batch.h tools/mcctl/binary.c tools/mcctl/binary.h \
	tools/mcctl/commands.def tools/mcctl/console.c tools/mcctl/console.h tools/mcctl/dump.c \
	tools/mcctl/dump.h tools/mcctl/feed.c tools/mcctl/feed.h tools/mcctl/flush.c \
	tools/mcctl/follow.c tools/mcctl/follow.h tools/mcctl/guard.c tools/mcctl/guard.h \
	tools/mcctl/handover.c tools/mcctl/item.c tools/mcctl/job.c tools/mcctl/job.h \
	tools/mcctl/input.c tools/mcctl/input.h \
	tools/mcctl/json.c tools/mcctl/json.h tools/mcctl/keys.c tools/mcctl/ledger.c \
	tools/mcctl/ledger.h tools/mcctl/login.c tools/mcctl/login.h tools/mcctl/main.c \
	tools/mcctl/marks.c tools/mcctl/marks.h tools/mcctl/meta.c tools/mcctl/meta.h \
	tools/mcctl/mirror.c tools/mcctl/mirror.h tools/mcctl/node.c tools/mcctl/node.h \
	tools/mcctl/options.c tools/mcctl/options.def tools/mcctl/options.h tools/mcctl/pass.c \
	tools/mcctl/ping.c tools/mcctl/placement.c tools/mcctl/placement.h tools/mcctl/plan.c \
	tools/mcctl/pool.c tools/mcctl/pool.h tools/mcctl/prefix_tree.c tools/mcctl/prefix_tree.h \
	tools/mcctl/query.c tools/mcctl/query.h tools/mcctl/sample.c tools/mcctl/sample.h \
	tools/mcctl/servers.c tools/mcctl/servers.h tools/mcctl/sizing.c tools/mcctl/spool.c \
	tools/mcctl/spool.h tools/mcctl/stats.c tools/mcctl/survey.c tools/mcctl/survey.h \
	tools/mcctl/tls.h tools/mcctl/top.c tools/mcctl/usage.c tools/mcctl/util.c \
	tools/mcctl/util.h tools/mcctl/vitals.c tools/mcctl/vitals.h tools/mcctl/walk.c \
	tools/mcctl/wire.c tools/mcctl/wire.h
if HAVE_OPENSSL
mcctl_SOURCES += tools/mcctl/tls.c
endif
mcctl_CPPFLAGS = $(AM_CPPFLAGS) $(MCCTL_CFLAGS) $(OPENSSL_CFLAGS) $(XXHASH_CFLAGS)
mcctl_LDADD = libbase.a $(MCCTL_LIBS) -lhashkit $(OPENSSL_LIBS) $(XXHASH_LIBS)
