#include "engine/flash/index.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/region.h"

/* A column's slots lie side by side in tiles of this many. A row of the grid has one tile of each
 * column, and one unused. Without that one the length of a row would be a power of two, and all of
 * a column would compete for the same sets of the processor's cache. */
#define TILE_SLOTS 16

/* How full a column may be, in percent. Above LOAD_SPREAD it spreads over any rows that the grid
 * has and it does not use yet. Above LOAD_MAX the grid grows or, if it may not, old entries make
 * way for new ones. */
#define LOAD_SPREAD 88
#define LOAD_MAX 94
/* The grid grows by 1/GROWTH at a time. Small steps keep it nearly full. */
#define GROWTH 32
/* An entry that must make way is the oldest of this many. */
#define CANDIDATES 16

/* A fingerprint leaves out this many low bits of the hash, because the stripe's number has them. */
#define STRIPE_BITS_MIN 5
#define SIZE_MANTISSA_BITS 6

struct column {
    struct flash_entry *first_tile;
    _Atomic uint32_t slots; /* read without the lock for prefetching */
    uint32_t count;
    uint32_t flush_epoch;     /* the stripe's, when the column was last emptied */
    uint32_t earliest_expiry; /* no entry expires before this tick */
};

/* Guards changes to the number of rows. It may be taken under a stripe's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    struct region memory;
    struct column *columns;
    size_t pitch;               /* entries from one row to the next */
    _Atomic uint32_t rows;      /* that columns may take */
    _Atomic uint32_t rows_held; /* that have memory: more than that while the grid shrinks */
    _Atomic uint32_t rows_limit;
    void (*on_resize)(size_t bytes);
} grid;

/* Entries */

unsigned flash_size_code(size_t size) {
    unsigned exponent = 0;
    while (howmany(size, (size_t)1 << exponent) >> SIZE_MANTISSA_BITS > 1)
        exponent++;
    /* The mantissa's leading bit adds one to the exponent, as in a denormal float. */
    return (exponent << SIZE_MANTISSA_BITS) + (unsigned)howmany(size, (size_t)1 << exponent);
}

size_t flash_entry_size(const struct flash_entry *entry) {
    unsigned exponent = MAX((unsigned)entry->size_code >> SIZE_MANTISSA_BITS, 1) - 1;
    return (size_t)(entry->size_code - (exponent << SIZE_MANTISSA_BITS)) << exponent;
}

static uint64_t fingerprint_of(uint64_t hash) {
    return (uint64_t)hash_position(hash) << 16 | (uint16_t)(hash >> STRIPE_BITS_MIN);
}

uint64_t flash_entry_hash(const struct stripe *stripe, const struct flash_entry *entry) {
    return (uint64_t)flash_entry_position(entry) << 32 |
           (uint64_t)(uint16_t)entry->fingerprint << STRIPE_BITS_MIN |
           (uint64_t)(stripe - stripes.all) % (1 << STRIPE_BITS_MIN);
}

static void count_in_page(const struct flash_entry *entry, int change) {
    struct flash_page *page = page_at(flash_entry_address(entry));
    page->live_bytes += (uint64_t)change * flash_entry_size(entry);
    page->live_items += (uint64_t)change;
}

/* One column, as an array */

static struct flash_entry *slot_at(const struct column *column, uint32_t slot) {
    return column->first_tile + slot / TILE_SLOTS * grid.pitch + slot % TILE_SLOTS;
}

static uint32_t slot_of(const struct column *column, const struct flash_entry *entry) {
    size_t distance = (size_t)(entry - column->first_tile);
    return (uint32_t)(distance / grid.pitch * TILE_SLOTS + distance % TILE_SLOTS);
}

static uint32_t slots_of(const struct column *column) {
    return load_relaxed(&column->slots);
}

/* These two are false beyond either end. The slot before the first wraps around to UINT32_MAX. */
static bool is_taken(const struct column *column, uint32_t slot) {
    return slot < slots_of(column) && slot_at(column, slot)->unit != 0;
}

static bool is_empty(const struct column *column, uint32_t slot) {
    return slot < slots_of(column) && slot_at(column, slot)->unit == 0;
}

static uint32_t home_of(const struct column *column, uint64_t fingerprint) {
    return (uint32_t)((fingerprint >> 16) * slots_of(column) >> 32);
}

static uint32_t home_of_slot(const struct column *column, uint32_t slot) {
    return home_of(column, slot_at(column, slot)->fingerprint);
}

static void move_slot(const struct column *column, uint32_t from, uint32_t to) {
    struct flash_entry entry = *slot_at(column, from);
    *slot_at(column, from) = (struct flash_entry){0};
    *slot_at(column, to) = entry;
}

/* Where the fingerprint is, or belongs: all entries before that slot have lower ones. */
static uint32_t search(const struct column *column, uint64_t fingerprint) {
    uint32_t slot = home_of(column, fingerprint);
    if (!is_taken(column, slot))
        return slot;
    while (is_taken(column, slot) && slot_at(column, slot)->fingerprint < fingerprint)
        slot++;
    while (is_taken(column, slot - 1) && slot_at(column, slot - 1)->fingerprint >= fingerprint)
        slot--;
    return slot;
}

/* Shifts entries towards the nearest empty slot, and returns the slot that this frees. */
static uint32_t open_gap(const struct column *column, uint32_t slot) {
    uint32_t distance = 0;
    while (!is_empty(column, slot + distance) && !is_empty(column, slot - 1 - distance))
        distance++;
    if (is_empty(column, slot + distance)) {
        for (; distance > 0; distance--)
            *slot_at(column, slot + distance) = *slot_at(column, slot + distance - 1);
        return slot;
    }
    for (; distance > 0; distance--)
        *slot_at(column, slot - 1 - distance) = *slot_at(column, slot - distance);
    return slot - 1;
}

/* Empties a slot. Neighbours that lie away from their home slots shift to close the gap. Returns
 * whether the slot now holds the entry that followed it. */
static bool remove_slot(struct column *column, uint32_t slot) {
    count_in_page(slot_at(column, slot), -1);
    *slot_at(column, slot) = (struct flash_entry){0};
    column->count--;
    uint32_t hole = slot;
    for (; is_taken(column, hole + 1) && home_of_slot(column, hole + 1) <= hole; hole++)
        move_slot(column, hole + 1, hole);
    if (hole != slot)
        return true;
    for (; is_taken(column, hole - 1) && home_of_slot(column, hole - 1) >= hole; hole--)
        move_slot(column, hole - 1, hole);
    return false;
}

/* Packs the entries at the start, and then spreads them from the last to the first. */
static void resize_column(struct column *column, uint32_t rows) {
    uint32_t packed = 0;
    for (uint32_t slot = 0; slot < slots_of(column); slot++) {
        prefetch_to_read(slot_at(column, slot + 4 * TILE_SLOTS));
        if (is_taken(column, slot))
            move_slot(column, slot, packed++);
    }
    store_relaxed(&column->slots, rows * TILE_SLOTS);
    for (uint32_t next = slots_of(column); packed-- > 0;) {
        next = MIN(MAX(home_of_slot(column, packed), packed), next - 1);
        move_slot(column, packed, next);
    }
}

/* Removes the entry with the oldest page among a few from `slot` on, and returns its size. */
static size_t remove_old_entry(struct column *column, uint32_t slot) {
    uint32_t oldest = 0;
    uint64_t oldest_sequence = UINT64_MAX;
    for (uint32_t seen = 0; seen < MIN(CANDIDATES, column->count); slot++) {
        slot %= slots_of(column);
        if (!is_taken(column, slot))
            continue;
        const struct flash_entry *entry = slot_at(column, slot);
        /* One that has been hit counts as younger than any that has not. */
        uint64_t sequence = page_at(flash_entry_address(entry))->sequence | (uint64_t)entry->wanted
                                                                                << 62;
        if (sequence < oldest_sequence) {
            oldest = slot;
            oldest_sequence = sequence;
        }
        seen++;
    }
    size_t size = flash_entry_size(slot_at(column, oldest));
    remove_slot(column, oldest);
    return size;
}

RARELY_RUN static void empty_column(struct column *column) {
    for (uint32_t slot = 0; column->count > 0; slot++) {
        if (is_taken(column, slot)) {
            count_in_page(slot_at(column, slot), -1);
            *slot_at(column, slot) = (struct flash_entry){0};
            column->count--;
        }
    }
}

/* A flush kills the items in RAM by their serials, but entries have none. So the first use of a
 * column after a flush empties it, before anything newer can enter. */
static struct column *column_of(const struct stripe *stripe) {
    struct column *column = &grid.columns[stripe - stripes.all];
    if (unlikely(column->flush_epoch != stripe->flush_epoch)) {
        column->flush_epoch = stripe->flush_epoch;
        empty_column(column);
    }
    return column;
}

/* The grid's size */

static size_t row_bytes(void) {
    return grid.pitch * sizeof(struct flash_entry);
}

size_t index_bytes(void) {
    return grid.rows_held * row_bytes() + stripes.count * sizeof *grid.columns;
}

void index_set_limit(size_t bytes) {
    grid.rows_limit = (uint32_t)CLAMP(MIN(bytes, grid.memory.reserved) / row_bytes(), 1,
                                      UINT32_MAX / 2 / TILE_SLOTS);
}

unsigned index_percent_of_limit(void) {
    return (unsigned)MIN((uint64_t)grid.rows * 100 / grid.rows_limit, 100);
}

bool index_is_over_limit(void) {
    return grid.rows > grid.rows_limit;
}

/* Whether one more entry would take the column above a load. */
static bool is_loaded(uint32_t count, uint32_t slots, unsigned percent) {
    return ((uint64_t)count + 1) * 100 > (uint64_t)slots * percent;
}

/* Gives the grid more than `rows` rows, as far as its limit allows. While it shrinks, it may have
 * fewer than the column that asks. */
static void grow_beyond(uint32_t rows) {
    pthread_mutex_lock(&lock);
    uint32_t more = MIN(rows + 1 + rows / GROWTH, grid.rows_limit);
    if (grid.rows <= rows && more > grid.rows && region_extend(&grid.memory, more * row_bytes())) {
        grid.rows = more;
        grid.rows_held = MAX(grid.rows_held, more);
        grid.on_resize(index_bytes());
    }
    pthread_mutex_unlock(&lock);
}

static void spread_if_crowded(struct column *column) {
    uint32_t rows = slots_of(column) / TILE_SLOTS;
    if (is_loaded(column->count, slots_of(column), LOAD_MAX) && rows < grid.rows_limit)
        grow_beyond(rows);
    uint32_t offered = grid.rows;
    if (is_loaded(column->count, slots_of(column), LOAD_SPREAD) && offered > rows)
        resize_column(column, offered);
}

uint64_t index_presize(uint64_t entries) {
    uint64_t per_row = (uint64_t)stripes.count * TILE_SLOTS * LOAD_SPREAD / 100;
    for (uint32_t rows = 0; rows < grid.rows && grid.rows * per_row < entries;) {
        rows = grid.rows;
        grow_beyond(rows);
    }
    for (struct stripe *stripe = stripes.all; stripe < stripes.all + stripes.count; stripe++) {
        stripe_lock(stripe);
        resize_column(column_of(stripe), grid.rows);
        stripe_unlock(stripe);
    }
    return MIN(entries, grid.rows * per_row);
}

static uint32_t rows_for(uint64_t count) {
    return (uint32_t)(count * 100 / LOAD_SPREAD / TILE_SLOTS + 1);
}

static uint32_t rows_for_fullest_column(void) {
    uint64_t most = 0;
    for (struct stripe *stripe = stripes.all; stripe < stripes.all + stripes.count; stripe++) {
        stripe_lock(stripe);
        most = MAX(most, column_of(stripe)->count);
        stripe_unlock(stripe);
    }
    return rows_for(most);
}

/* The column may have filled since it was counted. It loses entries only to the limit. */
static void shrink_column(struct column *column, void (*on_loss)(size_t size)) {
    grow_beyond(rows_for(column->count) - 1);
    uint32_t rows = grid.rows;
    if (slots_of(column) <= rows * TILE_SLOTS)
        return;
    /* Steps of the golden ratio spread the losses evenly over the column. */
    for (uint32_t position = 0; is_loaded(column->count, rows * TILE_SLOTS, LOAD_MAX);
         position += 0x9e3779b9)
        on_loss(remove_old_entry(column, home_of(column, (uint64_t)position << 16)));
    resize_column(column, rows);
}

static bool seems_too_large(void) {
    return index_is_over_limit() ||
           (grid.rows > 1 && pages_live_items() < (uint64_t)(grid.rows - 1) * grid.pitch / 2);
}

void index_trim(void (*on_loss)(size_t size)) {
    if (!seems_too_large())
        return;
    uint32_t rows = rows_for_fullest_column();
    rows = MIN(rows, grid.rows_limit);
    pthread_mutex_lock(&lock);
    bool shrinks = rows < grid.rows;
    grid.rows = MIN(rows, grid.rows);
    pthread_mutex_unlock(&lock);
    if (!shrinks)
        return;
    for (struct stripe *stripe = stripes.all; stripe < stripes.all + stripes.count; stripe++) {
        stripe_lock(stripe);
        shrink_column(column_of(stripe), on_loss);
        stripe_unlock(stripe);
    }
    pthread_mutex_lock(&lock);
    region_release(&grid.memory, grid.rows * row_bytes(),
                   (grid.rows_held - grid.rows) * row_bytes());
    grid.rows_held = grid.rows;
    grid.on_resize(index_bytes());
    pthread_mutex_unlock(&lock);
}

bool index_init(void (*on_resize)(size_t bytes)) {
    CHECK(stripes.count >= 1 << STRIPE_BITS_MIN && stripes.count <= 1 << (STRIPE_BITS_MIN + 16));
    grid.pitch = ((size_t)stripes.count + 1) * TILE_SLOTS;
    grid.on_resize = on_resize;
    grid.rows = grid.rows_held = grid.rows_limit = 1;
    grid.columns = calloc(stripes.count, sizeof *grid.columns);
    if (!grid.columns || !region_reserve(&grid.memory, arena.capacity) ||
        !region_extend(&grid.memory, row_bytes()))
        return false;
    for (size_t i = 0; i < stripes.count; i++) {
        grid.columns[i].first_tile = (struct flash_entry *)grid.memory.start + i * TILE_SLOTS;
        grid.columns[i].slots = TILE_SLOTS;
        grid.columns[i].earliest_expiry = FLASH_EXPIRY_DISTANT;
    }
    on_resize(index_bytes());
    return true;
}

void index_destroy(void) {
    region_free(&grid.memory);
    free(grid.columns);
    grid.columns = NULL;
}

/* Finding and changing entries */

void index_prefetch(uint64_t hash) {
    const struct column *column = &grid.columns[stripe_for(hash) - stripes.all];
    prefetch_to_read(slot_at(column, home_of(column, fingerprint_of(hash))));
}

struct flash_entry *index_find(const struct stripe *stripe, uint64_t hash) {
    const struct column *column = column_of(stripe);
    uint32_t slot = search(column, fingerprint_of(hash));
    bool found =
        is_taken(column, slot) && slot_at(column, slot)->fingerprint == fingerprint_of(hash);
    return found ? slot_at(column, slot) : NULL;
}

static struct flash_entry *first_from(const struct column *column, uint32_t slot) {
    while (is_empty(column, slot))
        slot++;
    return slot < slots_of(column) ? slot_at(column, slot) : NULL;
}

struct flash_entry *index_seek(const struct stripe *stripe, uint32_t position) {
    const struct column *column = column_of(stripe);
    return first_from(column, search(column, (uint64_t)position << 16));
}

struct flash_entry *index_next(const struct stripe *stripe, const struct flash_entry *entry) {
    const struct column *column = column_of(stripe);
    return first_from(column, slot_of(column, entry) + 1);
}

static void note_expiry(struct column *column, const struct flash_entry *entry) {
    if (entry->expires != NEVER)
        column->earliest_expiry = MIN(column->earliest_expiry, (uint32_t)entry->expires);
}

bool index_has_room(const struct stripe *stripe) {
    struct column *column = column_of(stripe);
    spread_if_crowded(column);
    return !is_loaded(column->count, slots_of(column), LOAD_MAX);
}

size_t index_insert(const struct stripe *stripe, uint64_t hash, struct flash_entry entry) {
    struct column *column = column_of(stripe);
    size_t displaced = 0;
    entry.fingerprint = fingerprint_of(hash);
    struct flash_entry *twin = index_find(stripe, hash);
    if (unlikely(twin)) { /* another key with this fingerprint */
        displaced = flash_entry_size(twin);
        index_remove(stripe, twin);
    } else if (!index_has_room(stripe)) {
        displaced = remove_old_entry(column, home_of(column, entry.fingerprint));
    }
    *slot_at(column, open_gap(column, search(column, entry.fingerprint))) = entry;
    column->count++;
    note_expiry(column, &entry);
    count_in_page(&entry, 1);
    return displaced;
}

void index_remove(const struct stripe *stripe, struct flash_entry *entry) {
    struct column *column = column_of(stripe);
    remove_slot(column, slot_of(column, entry));
}

void index_set_address(struct flash_entry *entry, uint64_t address) {
    count_in_page(entry, -1);
    entry->unit = address >> device.unit_shift;
    count_in_page(entry, 1);
}

void index_set_expiry(const struct stripe *stripe, struct flash_entry *entry, uint64_t expires) {
    entry->expires = MIN(expires, FLASH_EXPIRY_DISTANT);
    note_expiry(column_of(stripe), entry);
}

bool index_may_have_expired(const struct stripe *stripe, uint64_t now) {
    uint32_t earliest = column_of(stripe)->earliest_expiry;
    return earliest != FLASH_EXPIRY_DISTANT && earliest <= now;
}

void index_sweep(const struct stripe *stripe, uint64_t now, index_filter *keep, void *context) {
    struct column *column = column_of(stripe);
    column->earliest_expiry = FLASH_EXPIRY_DISTANT;
    for (uint32_t slot = 0; slot < slots_of(column);) {
        struct flash_entry *entry = slot_at(column, slot);
        prefetch_to_read(entry + 4 * grid.pitch);
        bool stays = entry->unit == 0 || (!flash_entry_has_expired(entry, now) &&
                                          (!keep || keep(context, stripe, entry)));
        if (stays)
            note_expiry(column, entry);
        if (stays || !remove_slot(column, slot))
            slot++;
    }
}

static const char *verify_column(const struct column *column, uint64_t *bytes) {
    uint32_t count = 0;
    for (uint32_t slot = 0; slot < slots_of(column); slot++) {
        const struct flash_entry *entry = slot_at(column, slot);
        if (entry->unit == 0)
            continue;
        if (search(column, entry->fingerprint) != slot)
            return "a flashed item cannot be found by its fingerprint";
        if (page_at(flash_entry_address(entry))->state == PAGE_FREE)
            return "a flashed item lies on a free page";
        *bytes += flash_entry_size(entry);
        count++;
    }
    return count == column->count ? NULL : "a column of the flash index has lost count";
}

const char *index_verify(void) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < stripes.count; i++) {
        const char *fault = verify_column(&grid.columns[i], &bytes);
        if (fault)
            return fault;
    }
    for (uint32_t page = 0; page < device.page_count; page++)
        bytes -= flash_pages[page].live_bytes;
    return bytes == 0 ? NULL : "the flash pages' counts disagree with the index";
}
