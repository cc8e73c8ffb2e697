/* records.h: values from a file that bench/records.py wrote, and values that are noise. */
#pragma once

#include "base/str.h"

/* Exits with a message unless the file is a run of values, each after its length in four
 * little-endian bytes. Returns the length of the longest. */
size_t records_load(const char *path);

/* One of those values. */
struct str record_of(uint32_t id);

/* Random bytes, at most LARGEST_VALUE. Unlike value_of(), different ids have nothing in common that
 * a dictionary could hold. */
struct str noise_of(uint32_t id, size_t size);
