# Listeners and transports. Datagram framing needs no socket, so the fuzzers can link it.
libprotocol_a_SOURCES += net/datagram.c net/datagram.h

# All that serving a connection needs, which the C tests link too.
connection_sources = \
	conn.c conn.h worker.h net/address.c net/address.h net/budget.c net/budget.h \
	net/busy.c net/busy.h \
	net/conn_report.c net/conn_report.h net/inbox.c net/inbox.h net/listen.c net/listen.h \
	net/parking.c net/parking.h net/stall.c net/stall.h net/stream.c net/stream.h net/tls.h \
	net/endpoint.c net/endpoint.h net/trigger.c net/trigger.h net/wakeups.c net/wakeups.h

if HAVE_OPENSSL
connection_sources += net/tls.c net/tls_context.c net/tls_context.h
endif

memcached_SOURCES += $(connection_sources) \
	net/accept.c net/accept.h net/disk.c net/disk.h net/http.c net/http.h \
	net/pace.c net/pace.h net/udp.c net/udp.h
