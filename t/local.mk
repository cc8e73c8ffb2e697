# The tests. `make check` runs those in C, and builds what the rest need; scripts/test runs them all.
TESTS =
TEST_CLOCK = t/unit/test_clock.c t/unit/test_clock.h

check_PROGRAMS += t/memcached-clock
t_memcached_clock_SOURCES = $(memcached_SOURCES) t/clock_control.c t/quirks.c $(TEST_CLOCK)
t_memcached_clock_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=sysconf,--wrap=fsync,--wrap=listen \
	-Wl,--wrap=pwrite
t_memcached_clock_LDADD = $(memcached_LDADD)

if HAVE_CMOCKA
unit_tests = t/unit/test_grants \
	t/unit/test_base t/unit/test_operations t/unit/test_memory t/unit/test_model \
	t/unit/test_linearizable t/unit/test_turns t/unit/test_unlocked t/unit/test_allocation
if HAVE_SECCOMP
unit_tests += t/unit/test_sandbox
endif
check_PROGRAMS += $(unit_tests)
TESTS += $(unit_tests)
AM_CPPFLAGS += $(CMOCKA_CFLAGS)

fixture_sources = t/unit/fixture.c t/unit/fixture.h t/unit/unit.h bench/data.c $(TEST_CLOCK) \
	t/unit/records.c t/unit/records.h t/unit/application.c t/unit/application.h
fixture_libs = $(ENGINE_LIBS) $(CMOCKA_LIBS)

t_unit_test_base_SOURCES = t/unit/test_base.c t/unit/unit.h $(TEST_CLOCK)
t_unit_test_base_LDADD = libbase.a $(CMOCKA_LIBS)

t_unit_test_sandbox_SOURCES = t/unit/test_sandbox.c t/unit/unit.h service/sandbox.c
t_unit_test_sandbox_LDADD = libbase.a $(SECCOMP_LIBS) $(CMOCKA_LIBS)

unit_tests += t/unit/test_pace
t_unit_test_pace_SOURCES = t/unit/test_pace.c t/unit/unit.h net/pace.c
t_unit_test_pace_LDADD = $(CMOCKA_LIBS)
t_unit_test_pace_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=clock_gettime

t_unit_test_grants_SOURCES = t/unit/test_grants.c t/unit/unit.h admin/gate.c
t_unit_test_grants_LDADD = libbase.a $(CMOCKA_LIBS)

t_unit_test_operations_SOURCES = t/unit/test_operations.c $(fixture_sources)
t_unit_test_operations_LDADD = $(fixture_libs)

t_unit_test_memory_SOURCES = t/unit/test_memory.c $(fixture_sources)
t_unit_test_memory_LDADD = $(fixture_libs)

unit_tests += t/unit/test_eviction
t_unit_test_eviction_SOURCES = t/unit/test_eviction.c t/unit/traffic.h bench/lru.c $(fixture_sources)
t_unit_test_eviction_LDADD = $(fixture_libs)

unit_tests += t/unit/test_capacity
t_unit_test_capacity_SOURCES = t/unit/test_capacity.c $(fixture_sources)
t_unit_test_capacity_LDADD = $(fixture_libs)

if HAVE_AIO
unit_tests += t/unit/test_flash
t_unit_test_flash_SOURCES = t/unit/test_flash.c $(fixture_sources)
t_unit_test_flash_LDADD = $(fixture_libs)
t_unit_test_flash_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=pread,--wrap=pwrite,--wrap=io_submit,--wrap=io_getevents
endif

t_unit_test_model_SOURCES = t/unit/test_model.c $(fixture_sources)
t_unit_test_model_LDADD = $(fixture_libs)

t_unit_test_linearizable_SOURCES = t/unit/test_linearizable.c t/unit/history.c t/unit/history.h \
	$(fixture_sources)
t_unit_test_linearizable_LDADD = $(fixture_libs)

t_unit_test_unlocked_SOURCES = t/unit/test_unlocked.c $(fixture_sources)
t_unit_test_unlocked_LDADD = $(fixture_libs)

t_unit_test_turns_SOURCES = t/unit/test_turns.c $(fixture_sources) $(connection_sources)
t_unit_test_turns_LDADD = $(memcached_LDADD) $(CMOCKA_LIBS)
t_unit_test_turns_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=realloc

unit_tests += t/unit/test_batches
t_unit_test_batches_SOURCES = t/unit/test_batches.c $(fixture_sources)
t_unit_test_batches_LDADD = $(memcached_LDADD) $(CMOCKA_LIBS)

if HAVE_ZSTD
unit_tests += t/unit/test_codec t/unit/test_compression t/unit/test_backlog t/unit/test_saved_frames
endif
t_unit_test_codec_SOURCES = t/unit/test_codec.c $(fixture_sources)
t_unit_test_codec_LDADD = $(fixture_libs)
t_unit_test_compression_SOURCES = t/unit/test_compression.c t/unit/users.h $(fixture_sources)
t_unit_test_compression_LDADD = $(fixture_libs)
t_unit_test_backlog_SOURCES = t/unit/test_backlog.c t/unit/users.h $(fixture_sources)
t_unit_test_backlog_LDADD = $(fixture_libs)
t_unit_test_saved_frames_SOURCES = t/unit/test_saved_frames.c $(fixture_sources)
t_unit_test_saved_frames_LDADD = $(fixture_libs)

t_unit_test_allocation_SOURCES = t/unit/test_allocation.c $(fixture_sources) $(connection_sources)
t_unit_test_allocation_LDADD = $(memcached_LDADD) $(CMOCKA_LIBS)
t_unit_test_allocation_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc \
	-Wl,--wrap=aligned_alloc,--wrap=mmap,--wrap=munmap,--wrap=mprotect
endif

include t/fuzz/local.mk
