# The administrative commands.
libprotocol_a_SOURCES += \
	admin/admin.h admin/commands.c admin/report.c admin/report.h admin/watch.c admin/watch.h
memcached_SOURCES += net/http.c net/http.h
