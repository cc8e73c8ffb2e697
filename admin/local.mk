# The administrative commands, and login.
libprotocol_a_SOURCES += \
	admin/admin.c admin/admin.h admin/audit.c admin/audit.h \
	admin/auth.c admin/auth.h admin/commands.c admin/cyrus.h \
	admin/gate.c admin/gate.h admin/offload.c admin/offload.h \
	admin/slowlog.c admin/slowlog.h admin/timing.c admin/timing.h \
	admin/latency.c admin/latency.h admin/password_file.c admin/password_file.h \
	admin/passwords.c admin/passwords.h admin/detail.c admin/detail.h admin/dump.c admin/dump.h \
	admin/hotkeys.c admin/hotkeys.h admin/job.h admin/prefix.c admin/prefix.h \
	admin/prometheus.c admin/prometheus.h admin/report.c admin/report.h admin/sizes.c admin/sizes.h \
	admin/snapshot.c admin/snapshot.h admin/watch.c admin/watch.h \
	admin/capacity.c admin/capacity.h admin/form.h admin/metric.h admin/tuning.c admin/tuning.h
if HAVE_SASL
libprotocol_a_SOURCES += admin/cyrus.c
endif

# Prints doc/stats.md.
check_PROGRAMS += tools/stats_doc
tools_stats_doc_SOURCES = tools/stats_doc.c
tools_stats_doc_LDADD = libbase.a
