# The benchmarks; see bench/README.md.

bench_programs = bench/floor bench/load bench/replay bench/threads
EXTRA_PROGRAMS += $(bench_programs)
CLEANFILES += $(bench_programs)

bench_client_sources = \
	bench/data.c bench/data.h bench/link.c bench/link.h bench/options.c bench/options.h \
	bench/records.c bench/records.h

bench_floor_SOURCES = bench/floor.c bench/options.c
bench_floor_LDADD = libbase.a

bench_load_SOURCES = $(bench_client_sources) bench/drive.c bench/drive.h bench/load.c \
	bench/wire.c bench/wire.h bench/workload.c bench/workload.h
bench_load_CFLAGS = $(AM_CFLAGS) $(OPENSSL_CFLAGS)
bench_load_LDADD = libbase.a $(OPENSSL_LIBS)

bench_replay_SOURCES = $(bench_client_sources) bench/replay.c bench/lru.c bench/lru.h
bench_replay_CFLAGS = $(bench_load_CFLAGS)
bench_replay_LDADD = $(bench_load_LDADD)

bench_threads_SOURCES = bench/threads.c bench/data.c
bench_threads_LDADD = $(ENGINE_LIBS)

bench_python = /usr/bin/python3 -B
OURS = ./memcached
STOCK = memcached
SOAK_SECONDS = 900
SOAK_RATE = 0
SOAK_FLAGS =

.PHONY: bench bench-programs soak
bench-programs: $(bench_programs)

bench: $(bin_PROGRAMS) bench-programs
	@set -f; $(bench_python) $(srcdir)/bench/run.py --ours '$(OURS)' --stock '$(STOCK)' \
		$(PREVIOUS:%=--previous %) $(TRACES:%=--trace %) $(BENCH_FLAGS) $(ONLY)

soak: all
	@$(bench_python) $(srcdir)/bench/soak.py --seconds $(SOAK_SECONDS) --rate $(SOAK_RATE) \
		$(SOAK_FLAGS) '$(OURS)'

CLEANFILES += bench/results.json bench/speed.svg bench/speed.png bench/miss-ratio.svg \
	bench/miss-ratio.png bench/tls.key bench/tls.pem bench/cache/*
