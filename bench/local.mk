# The benchmarks; see bench/README.md.

bench_programs = bench/replay
EXTRA_PROGRAMS += bench/replay
CLEANFILES += $(bench_programs)
EXTRA_DIST += bench/traces.py

bench_client_sources = \
	bench/data.c bench/data.h bench/link.c bench/link.h bench/options.c bench/options.h

bench_replay_SOURCES = bench/replay.c $(bench_client_sources)
bench_replay_CFLAGS = $(AM_CFLAGS) $(OPENSSL_CFLAGS)
bench_replay_LDADD = libbase.a $(OPENSSL_LIBS)

.PHONY: bench-programs
bench-programs: $(bench_programs)
