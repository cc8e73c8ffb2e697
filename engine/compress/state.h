/* state.h: what compression keeps for each thread. Ready for use when zeroed. */
#pragma once

#include "assoc.h"
#include "engine/compress/codec.h"
#include "engine/compress/recent.h"
#include "items.h"

#define DICTIONARIES_MAX 64
#define NOTES_MAX 256

/* Values that probably look alike. kind.h says how they are told apart. */
struct kind_id {
    uint64_t access_class;
    uint32_t prefix; /* a hash of the key's first word, or 0 for keys of any prefix */
    uint8_t format;
};

enum note_type {
    NOTE_STORED,    /* a new key was stored */
    NOTE_WANTED,    /* a client asked for an item that more memory would help to keep */
    NOTE_COMPRESSED /* a stored value was put through its kind's dictionary */
};

/* A sample of a thread's traffic, from which the learner finds out what is worth compressing. */
struct traffic_note {
    struct kind_id kind;
    enum note_type type;
    uint32_t weight; /* the bytes of traffic that it stands for */
    float left;      /* NOTE_COMPRESSED: the fraction of the value that was left */
};

/* A value as it is stored: plain if `packing` is 0. */
struct packed_value {
    uint32_t packing;
    struct str bytes;
};

/* What it takes to tell, after unlocking an item, whether it has changed. */
struct item_version {
    const struct item *item;
    uint64_t hash, serial;
    struct item_shape shape;
    uint16_t history;
};

/* An item whose value was copied out under its lock. */
struct copied_item {
    struct item_version version;
    struct packed_value value;
};

/* What it takes to compress one item that is in the cache; see pack.h. */
struct packer {
    struct copied_item copy; /* its `version.item` is NULL for none */
    struct kind_id kind;
    size_t saved; /* bytes by which the last value was made shorter */
    struct buf plain, compressed;
};

#define BACKLOG_MAX 64

struct backlogged {
    struct slot slot;
    size_t length;
};

/* See backlog.h. */
struct backlog {
    size_t bytes; /* of the values that wait */
    uint32_t added, taken;
    struct packer packer;
    struct backlogged items[BACKLOG_MAX]; /* a ring */
};

/* See overload.h. */
struct overload {
    bool declared;
    size_t leeway; /* bytes */
};

struct compress_state {
    int64_t until_note; /* bytes of traffic */
    int64_t pressure;   /* bytes that may be stored before memory no longer counts as short */
    struct overload overload;
    struct backlog backlog;
    struct codec codec;

    /* For the request that is running: see requests.c. */
    struct copied_item reading;
    bool reading_hot; /* it is used often, and was used in this generation already */
    struct buf for_request;
    struct recent recent;

    /* For making room, which a request or the backlog may do meanwhile: see shrink.c. */
    struct packer shrinking;
    size_t hand; /* counts the table's slots */
    int64_t credit;
    unsigned borrowed_pages;

    /* Only this thread writes these, and the learner reads them. */
    _Atomic uint64_t holds[DICTIONARIES_MAX], releases[DICTIONARIES_MAX];
    _Atomic(const struct codebook *) compressing_with;

    /* A ring that this thread fills and the learner empties. */
    _Atomic uint32_t notes_written, notes_read;
    struct traffic_note notes[NOTES_MAX];
};
