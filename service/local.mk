# The daemon as a system service.
memcached_SOURCES += service/process.c service/process.h
libengine_a_SOURCES += engine/restart.c
libbase_a_SOURCES += \
	base/cmdline.c base/cmdline.h base/help.c base/help.h base/options.c base/options.h \
	base/settings.def base/settings.h
