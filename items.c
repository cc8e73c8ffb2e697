#include "items.h"

#include "base/check.h"
#include "base/region.h"

/* The least that the header of a large value takes of its chunk. Without it, such headers would be
 * strewn over dozens of the smallest classes, and each of those would hold a page for a few. */
#define CHAIN_HEAD_MIN ((size_t)128)

_Static_assert(sizeof(struct chain) == 16, "extras_size() counts on it");

static unsigned extras_for(const struct item_meta *meta) {
    return (meta->flags ? EXTRA_FLAGS : 0) |
           (meta->serial >> ITEM_SERIAL_BITS ? EXTRA_SERIAL_HIGH : 0) |
           (meta->expires >> 32 ? EXTRA_EXPIRES_HIGH : 0) | (meta->own_cas ? EXTRA_OWN_CAS : 0);
}

static size_t shape_overhead(struct item_shape shape) {
    return sizeof(struct item) + shape.key_length + extras_size(shape.extras);
}

struct item_shape item_shape_repacked(struct item_shape shape, uint32_t packing, size_t length) {
    shape.value_length = (uint32_t)length;
    shape.extras = (shape.extras & ~(EXTRA_CHAIN | EXTRA_PACKING)) | (packing ? EXTRA_PACKING : 0);
    if (shape_overhead(shape) + length > slabs.item_chunk_max)
        shape.extras |= EXTRA_CHAIN;
    return shape;
}

struct item_shape item_shape(const struct item_spec *spec) {
    size_t kept = spec->kept ? item_value_length(spec->kept) : 0;
    struct item_shape fields = {0, (uint8_t)spec->key.len, (uint8_t)extras_for(&spec->meta)};
    return item_shape_repacked(fields, spec->packing, spec->before.len + kept + spec->after.len);
}

OUT_OF_LINE size_t item_size_if_expanded(const struct item *item) {
    struct item_shape fields = {0, item->key_length, item->extras};
    struct item_shape plain = item_shape_repacked(fields, 0, item_plain_length(item));
    return shape_overhead(plain) + plain.value_length;
}

void item_copy_value(const struct item *item, size_t length, char *out) {
    for (struct value_cursor value = item_value(item); length > 0; item_next(&value)) {
        CHECK(value.segment.at);
        value.segment.len = MIN(value.segment.len, length);
        out = str_copy(out, value.segment);
        length -= value.segment.len;
    }
}

bool item_has_shape(const struct item *item, struct item_shape shape) {
    return item->extras == shape.extras && item->key_length == shape.key_length &&
           item_value_length(item) == shape.value_length;
}

bool item_can_become(const struct item *item, struct item_shape shape) {
    return !((item->extras | shape.extras) & EXTRA_CHAIN) &&
           item_class(item) == slabs_class_for(shape_overhead(shape) + shape.value_length);
}

static void free_pieces(struct piece *piece, struct chunk_cache *cache) {
    for (struct piece *next; piece; piece = next) {
        next = piece_next(piece);
        slabs_free(cache, piece->cls, piece);
    }
}

static void adopt_pieces(struct item *item) {
    for (struct piece *piece = item_chain(item)->first; piece; piece = piece->next)
        piece->owner = item;
}

/* The largest piece that `length` bytes fill, or else the smallest. */
static unsigned piece_class_for(size_t length) {
    unsigned cls = slabs.class_count - 1;
    while (cls > slabs.first_piece_class && slabs.chunk_size[cls] - sizeof(struct piece) > length)
        cls--;
    return cls;
}

/* All pieces but the last are full, and the odd bytes go with the header, so a large value wastes
 * little more than a small one. */
struct item *item_alloc(struct item_shape shape, struct chunk_cache *cache, chunk_source *source,
                        void *context) {
    size_t overhead = shape_overhead(shape);
    size_t rest = shape.value_length;
    size_t kept_for_head = CHAIN_HEAD_MIN - MIN(overhead, CHAIN_HEAD_MIN);
    struct piece *first = NULL;
    while (overhead + rest > slabs.item_chunk_max) {
        unsigned cls = piece_class_for(rest);
        struct piece *piece = source(context, cls);
        if (!piece) {
            free_pieces(first, cache);
            return NULL;
        }
        size_t length = MIN(rest - kept_for_head, slabs.chunk_size[cls] - sizeof *piece);
        *piece = (struct piece){.kind = CHUNK_PIECE, .cls = cls, .length = length, .next = first};
        if (first && first->next) {
            piece->later[0] =
                (uint32_t)((size_t)((char *)first->next - arena.start) / slabs.item_chunk_max);
            memcpy(piece->later + 1, first->later, sizeof piece->later - sizeof *piece->later);
        }
        first = piece;
        rest -= length;
    }
    struct item *item = source(context, slabs_class_for(overhead + rest));
    if (!item) {
        free_pieces(first, cache);
        return NULL;
    }
    *item = (struct item){
        .extras = shape.extras, .inline_length = rest, .key_length = shape.key_length};
    if (shape.extras & EXTRA_CHAIN) {
        *item_chain(item) = (struct chain){.first = first, .length = shape.value_length};
        adopt_pieces(item);
    }
    return item;
}

void item_free(struct item *item, struct chunk_cache *cache) {
    if (item->extras & EXTRA_CHAIN)
        free_pieces(item_chain(item)->first, cache);
    slabs_free(cache, item_class(item), item);
}

void item_discard(struct item *item, struct chunk_cache *cache) {
    const struct chain *chain = item_chain(item);
    if (chain && chain->pins > 0)
        item->kind = CHUNK_UNUSED;
    else
        item_free(item, cache);
}

ALWAYS_INLINE void write_on(struct value_cursor *to, struct str bytes) {
    while (bytes.len > 0) {
        if (to->segment.len == 0)
            item_next(to);
        size_t count = MIN(bytes.len, to->segment.len);
        CHECK(to->segment.at);
        str_copy((char *)to->segment.at, (struct str){bytes.at, count});
        to->segment = str_skip(to->segment, count);
        bytes = str_skip(bytes, count);
    }
}

void item_fill_from(struct item *item, const struct item_spec *spec, struct value_cursor kept) {
    struct value_cursor to = item_value(item);
    if (item->kind != CHUNK_LINKED)
        str_copy(item->bytes, spec->key);
    write_on(&to, spec->before);
    for (; kept.segment.at; item_next(&kept))
        write_on(&to, kept.segment);
    write_on(&to, spec->after);
}

void item_fill(struct item *item, const struct item_spec *spec, struct item_shape shape) {
    struct value_cursor kept = spec->kept ? item_value(spec->kept) : (struct value_cursor){0};
    if (!item_has_shape(item, shape)) {
        item->extras = shape.extras;
        item->inline_length = shape.value_length;
    }
    if (spec->kept != item) {
        item_fill_from(item, spec, kept);
        return;
    }
    struct value_cursor to = item_value(item);
    size_t end = spec->before.len + kept.segment.len;
    memmove((char *)to.segment.at + spec->before.len, kept.segment.at, kept.segment.len);
    write_on(&(struct value_cursor){.segment = str_skip(to.segment, end)}, spec->after);
    write_on(&to, spec->before);
}

bool item_holds_meta(const struct item *item, const struct item_meta *meta) {
    return (extras_for(meta) & ~item->extras) == 0;
}

static void set_extra32(struct item *item, enum item_extra extra, uint32_t value) {
    if (item->extras & extra)
        memcpy(item_extra(item, extra), &value, sizeof value);
}

/* The compiler would write only the byte that holds the marks. The next read of the length, which
 * shares that byte, would then wait until the whole value has been written too. */
static void set_marks(struct item *item, unsigned marks) {
    const size_t offset = offsetof(struct item, key_length) + 1;
    struct item both = {.inline_length = item->inline_length, .marks = marks};
    memcpy((char *)item + offset, (char *)&both + offset, sizeof(uint16_t));
}

void item_set_meta(struct item *item, const struct item_meta *meta) {
    set_marks(item, meta->marks);
    item->expires = (uint32_t)meta->expires;
    item_set_stamp(item, meta->serial, meta->accessed);
    set_extra32(item, EXTRA_FLAGS, meta->flags);
    set_extra32(item, EXTRA_SERIAL_HIGH, (uint32_t)(meta->serial >> ITEM_SERIAL_BITS));
    set_extra32(item, EXTRA_EXPIRES_HIGH, (uint32_t)(meta->expires >> 32));
    if (item->extras & EXTRA_OWN_CAS)
        memcpy(item_extra(item, EXTRA_OWN_CAS), &meta->own_cas, sizeof meta->own_cas);
}

void item_set_packing(struct item *item, uint32_t packing) {
    set_extra32(item, EXTRA_PACKING, packing);
}

void item_init_hollow(struct item *item, const struct item_spec *spec) {
    struct item_shape shape = item_shape(spec);
    *item = (struct item){.extras = shape.extras, .key_length = shape.key_length};
    if (shape.extras & EXTRA_CHAIN)
        *item_chain(item) = (struct chain){.length = shape.value_length};
    else
        item->inline_length = shape.value_length;
    str_copy(item->bytes, spec->key);
    item_set_meta(item, &spec->meta);
    item_set_packing(item, spec->packing);
}

void item_move(const struct item *item, struct item *to) {
    str_copy((char *)to,
             (struct str){(const char *)item, item_overhead(item) + item->inline_length});
    if (to->extras & EXTRA_CHAIN)
        adopt_pieces(to);
}

bool item_has_piece(const struct item *item, const struct piece *piece) {
    struct value_cursor cursor = item_value(item);
    while (cursor.next && cursor.next != piece)
        item_next(&cursor);
    return cursor.next != NULL;
}

void item_move_piece(struct item *item, const struct piece *piece, struct piece *to) {
    memcpy(to, piece, sizeof *piece + piece->length);
    struct chain *chain = item_chain(item);
    if (chain->first == piece) {
        chain->first = to;
        return;
    }
    struct piece *previous = chain->first;
    while (previous->next != piece)
        previous = previous->next;
    previous->next = to;
}

/* Stripes */

/* Enough stripes that threads rarely meet, and that one is rebuilt or purged in a short step. */
#define STRIPES_FOR_THREADS 1024
#define STRIPE_MEMORY_MIN (64 * KB)
#define STRIPE_MEMORY_MAX (512 * KB)

struct stripes stripes;
/* It comes zeroed, so that a very large cache starts without touching it all. */
static struct region stripe_memory;

bool stripes_init(size_t memory_limit) {
    size_t wanted = MAX(MIN(memory_limit / STRIPE_MEMORY_MIN, STRIPES_FOR_THREADS),
                        memory_limit / STRIPE_MEMORY_MAX);
    for (stripes.count = 1; stripes.count < wanted;)
        stripes.count *= 2;
    CHECK(stripes.count <= 1U << HASH_STRIPE_BITS);
    size_t size = stripes.count * sizeof *stripes.all;
    if (!region_reserve(&stripe_memory, size) || !region_extend(&stripe_memory, size))
        return false;
    stripes.all = (struct stripe *)stripe_memory.start;
    stripes.flush_epoch = 0;
    return true;
}

void stripes_destroy(void) {
    region_free(&stripe_memory);
    stripes.all = NULL;
}

void stripes_flush(void) {
    stripes.flush_epoch++;
}
