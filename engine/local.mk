# The engine's files beside the request path, from the lowest layer up. Each calls only those of
# earlier lines; t/test_layers.py checks that there is no circle.

# The pages that slabs.c cuts up.
libengine_a_SOURCES += engine/page_pool.c engine/page_pool.h

# Time, events and what the policy knows.
libengine_a_SOURCES += engine/context.c engine/context.h engine/describe.h
libengine_a_SOURCES += engine/expiry.c engine/expiry.h
libengine_a_SOURCES += engine/page_expiry.c engine/page_expiry.h
libengine_a_SOURCES += engine/events.c engine/events.h
libengine_a_SOURCES += engine/history.c engine/history.h
libengine_a_SOURCES += engine/evidence.c engine/evidence.h
libengine_a_SOURCES += engine/fairness.c engine/fairness.h
libengine_a_SOURCES += engine/ranking.c engine/ranking.h
libengine_a_SOURCES += engine/policy.c engine/policy.h
libengine_a_SOURCES += engine/reserve.c engine/reserve.h
libengine_a_SOURCES += engine/sizing.c engine/sizing.h
libengine_a_SOURCES += engine/loans.c engine/loans.h
libengine_a_SOURCES += engine/value.c engine/value.h

# Compressing values, and learning which to compress.
libengine_a_SOURCES += engine/compress/codec.h engine/compress/state.h
if HAVE_ZSTD
libengine_a_SOURCES += engine/compress/codec.c
endif
libengine_a_SOURCES += engine/compress/train.c engine/compress/train.h
libengine_a_SOURCES += engine/compress/dictionary.c engine/compress/dictionary.h
libengine_a_SOURCES += engine/compress/kind.c engine/compress/kind.h
libengine_a_SOURCES += engine/compress/compress.c engine/compress/compress.h
libengine_a_SOURCES += engine/compress/demand.c engine/compress/demand.h
libengine_a_SOURCES += engine/compress/learn.c engine/compress/learn.h

# Flash: its files, their reads and writes, the index, and reclaim.
libengine_a_SOURCES += engine/flash/disk_thread.c engine/flash/disk_thread.h
libengine_a_SOURCES += engine/flash/aio.h engine/flash/client.h engine/flash/state.h
if HAVE_AIO
libengine_a_SOURCES += engine/flash/aio.c
endif
libengine_a_SOURCES += engine/flash/device.c engine/flash/device.h
libengine_a_SOURCES += engine/flash/pages.c engine/flash/pages.h
libengine_a_SOURCES += engine/flash/record.c engine/flash/record.h
libengine_a_SOURCES += engine/flash/appender.c engine/flash/appender.h
libengine_a_SOURCES += engine/flash/fetcher.c engine/flash/fetcher.h
libengine_a_SOURCES += engine/flash/index.c engine/flash/index.h
libengine_a_SOURCES += engine/flash/rescue.c engine/flash/rescue.h
libengine_a_SOURCES += engine/flash/reclaim.c engine/flash/reclaim.h

# Entries, and ways to reach them.
libengine_a_SOURCES += engine/entry.c engine/entry.h
libengine_a_SOURCES += engine/flash/lookup.c engine/flash/lookup.h
libengine_a_SOURCES += engine/flash/listing.c engine/flash/listing.h
libengine_a_SOURCES += engine/prefetch.c
libengine_a_SOURCES += engine/scan.c engine/scan.h
libengine_a_SOURCES += engine/walk.c engine/walk.h
libengine_a_SOURCES += engine/compress/recent.c engine/compress/recent.h \
	engine/compress/repack.c engine/compress/repack.h

# Making room.
libengine_a_SOURCES += engine/crawler.c engine/crawler.h
libengine_a_SOURCES += engine/rebalance.c engine/rebalance.h
libengine_a_SOURCES += engine/compress/overload.h
libengine_a_SOURCES += engine/compress/pack.c engine/compress/pack.h
libengine_a_SOURCES += engine/compress/shrink.c engine/compress/shrink.h
libengine_a_SOURCES += engine/flash/demote.c engine/flash/demote.h
libengine_a_SOURCES += engine/ladder.c engine/ladder.h
libengine_a_SOURCES += engine/evict.c engine/evict.h
libengine_a_SOURCES += engine/resize.c engine/resize.h

# Operations.
libengine_a_SOURCES += engine/compress/backlog.c engine/compress/backlog.h
libengine_a_SOURCES += engine/compress/requests.c engine/compress/requests.h
libengine_a_SOURCES += engine/flash/recall.c engine/flash/recall.h
libengine_a_SOURCES += engine/operation.c engine/operation.h
libengine_a_SOURCES += engine/unlocked_get.c engine/unlocked_get.h
libengine_a_SOURCES += engine/upload.c
libengine_a_SOURCES += engine/chores.c
libengine_a_SOURCES += engine/flush.c engine/flush.h

# The cache as a whole.
libengine_a_SOURCES += engine/restart_format.h
libengine_a_SOURCES += engine/restart_file.c engine/restart_file.h
libengine_a_SOURCES += engine/restart_stream.c engine/restart_stream.h
libengine_a_SOURCES += engine/flash/saved_index.c engine/flash/saved_index.h
libengine_a_SOURCES += engine/flash/upkeep.c engine/flash/upkeep.h
libengine_a_SOURCES += engine/flash/tier.c engine/flash/tier.h
libengine_a_SOURCES += engine/restart_load.c engine/restart_save.c
libengine_a_SOURCES += engine/lifecycle.c engine/verify.c
