# The benchmarks; see bench/README.md.

bench_programs = bench/floor bench/load bench/replay
EXTRA_PROGRAMS += $(bench_programs)
CLEANFILES += $(bench_programs)
EXTRA_DIST += bench/traces.py

bench_client_sources = \
	bench/data.c bench/data.h bench/link.c bench/link.h bench/options.c bench/options.h

bench_floor_SOURCES = bench/floor.c bench/options.c
bench_floor_LDADD = libbase.a

bench_load_SOURCES = $(bench_client_sources) bench/drive.c bench/drive.h bench/load.c \
	bench/wire.c bench/wire.h bench/workload.c bench/workload.h
bench_load_CFLAGS = $(AM_CFLAGS) $(OPENSSL_CFLAGS)
bench_load_LDADD = libbase.a $(OPENSSL_LIBS)

bench_replay_SOURCES = $(bench_client_sources) bench/replay.c
bench_replay_CFLAGS = $(bench_load_CFLAGS)
bench_replay_LDADD = $(bench_load_LDADD)

.PHONY: bench-programs
bench-programs: $(bench_programs)
