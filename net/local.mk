# Transports and login.
libprotocol_a_SOURCES += \
	admin/auth.c admin/auth.h admin/cyrus.h admin/passwords.c admin/passwords.h \
	net/datagram.c net/datagram.h
memcached_SOURCES += \
	net/accept.c net/accept.h net/address.c net/address.h net/budget.c net/budget.h \
	net/listen.c net/listen.h net/stream.c net/stream.h net/tls.h net/udp.c net/udp.h

if HAVE_OPENSSL
memcached_SOURCES += net/tls.c net/tls_context.c net/tls_context.h
endif
if HAVE_SASL
libprotocol_a_SOURCES += admin/cyrus.c
endif

include t/fuzz/local.mk
