# Transports and login.
libprotocol_a_SOURCES += admin/auth.c admin/auth.h
memcached_SOURCES += \
	net/accept.c net/accept.h net/address.c net/address.h net/budget.c net/budget.h \
	net/listen.c net/listen.h net/stream.c net/stream.h net/tls.c net/tls.h net/udp.c net/udp.h
