# The fuzz targets: driven by libFuzzer in `make fuzz`, and replayed by `make check`.
FUZZ_TARGETS = t/fuzz/fuzz.h t/fuzz/session.c t/fuzz/targets.c $(TEST_CLOCK)

check_PROGRAMS += t/fuzz/replay
TESTS += t/fuzz/replay
t_fuzz_replay_SOURCES = t/fuzz/replay.c $(FUZZ_TARGETS)
t_fuzz_replay_LDADD = $(PROTOCOL_LIBS)

EXTRA_PROGRAMS += t/fuzz/fuzzer
t_fuzz_fuzzer_SOURCES = t/fuzz/fuzzer.c $(FUZZ_TARGETS)
t_fuzz_fuzzer_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer
t_fuzz_fuzzer_LDADD = $(PROTOCOL_LIBS)

.PHONY: fuzz
fuzz:
	$(srcdir)/scripts/fuzz
