# Listeners and transports. Datagram framing needs no socket, so the fuzzers can link it.
libprotocol_a_SOURCES += net/datagram.c net/datagram.h
memcached_SOURCES += \
	net/accept.c net/accept.h net/address.c net/address.h net/backlog.h net/budget.c \
	net/budget.h net/http.c net/http.h net/inbox.c net/inbox.h net/listen.c net/listen.h \
	net/endpoint.c net/endpoint.h net/stream.c net/stream.h net/tls.h net/udp.c net/udp.h

if HAVE_OPENSSL
memcached_SOURCES += net/tls.c net/tls_context.c net/tls_context.h
endif
