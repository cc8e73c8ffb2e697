#include "engine/compress/demand.h"

#include "base/settings.h"

/* Evidence is halved each time that this fraction of the memory has been stored under new keys,
 * in at least this many notes. A cache that takes no new keys does not change its mind. */
#define FADE_SHARE 2
#define FADE_NOTES_MIN 64

/* A prefix is a kind of its own once it has this fraction of the traffic, in several notes. */
#define SEPARATE_SHARE 16
#define SEPARATE_NOTES_MIN 8

/* A kind is worth compressing if its wanted bytes (NOTE_WANTED) are at least 1/WANTED_SHARE_OF_KIND
 * of the bytes that it stores, and 1/WANTED_SHARE_OF_ALL of what all kinds store. Below that nobody
 * reads it, or it already has all the memory that it can use. */
#define WANTED_SHARE_OF_KIND 32
#define WANTED_SHARE_OF_ALL 256
#define WANTED_NOTES_MIN 1.5

/* A dictionary is reviewed after REVIEW_NOTES notes. It is tried against a new one if its output is
 * WORSE_FACTOR times as large as expected. It is given up if its output is more than LEFT_USELESS
 * of the plain size. */
#define REVIEW_NOTES 64
#define WORSE_FACTOR 1.2
#define LEFT_USELESS 0.85

/* Trials of a kind grow this much rarer each time, until its values change. */
#define TRIAL_BACKOFF 4
#define BETWEEN_TRIALS_MIN (16.0 * MB)
#define BETWEEN_TRIALS_MAX (1.0 * GB)

static struct {
    struct kind kinds[KINDS_MAX];
    unsigned count;        /* of the records that have ever been used */
    double stored, wanted; /* by all kinds */
    double since_fading;
    unsigned notes_since_fading;
} demand;

#define FOR_EACH_KIND(kind)                                                                        \
    for (struct kind * (kind) = demand.kinds; (kind) < demand.kinds + demand.count; (kind)++)

void demand_reset(void) {
    memset(&demand, 0, sizeof demand);
    plan_publish(NULL, 0);
}

static struct kind *find_exactly(struct kind_id id) {
    FOR_EACH_KIND(kind) {
        if (kind->rank > 0 && kind_equals(kind->id, id))
            return kind;
    }
    return NULL;
}

struct kind *demand_find(struct kind_id id) {
    struct kind *kind = find_exactly(id);
    return kind && kind->separate ? kind : find_exactly(kind_without_prefix(id));
}

/* A newcomer takes the lowest record and starts from its rank, as in the Space-Saving algorithm.
 * So a frequent kind gets in, however many rare ones there are. */
static struct kind *find_or_admit(struct kind_id id) {
    struct kind *lowest = find_exactly(id);
    if (lowest)
        return lowest;
    demand.count += demand.count < KINDS_MAX;
    lowest = demand.kinds;
    FOR_EACH_KIND(kind) {
        if (kind->rank < lowest->rank)
            lowest = kind;
    }
    *lowest = (struct kind){
        .id = id, .separate = id.prefix == 0, .dictionary = NO_DICTIONARY, .rank = lowest->rank};
    return lowest;
}

/* Judging dictionaries */

/* A small cache turns over sooner, so it cannot wait as long. */
static double shortest_wait(void) {
    return MIN((double)settings.maxbytes / TRIAL_BACKOFF, BETWEEN_TRIALS_MIN);
}

/* Compares what the dictionary has achieved with what was expected. If it has got worse, the values
 * have probably changed, and a new trial is due at once. But if it was useless from the start, the
 * samples were misleading, and another trial now would end the same way. */
static void review(struct kind *kind) {
    double left = kind->left_sum / kind->left_notes;
    bool worse = left > kind->expected_left * WORSE_FACTOR;
    bool useless = left > LEFT_USELESS;
    kind->left_sum = kind->left_notes = 0;
    if (worse && (!useless || kind->has_done_well)) {
        kind->between_trials = 0;
        kind->expected_left = left;
    }
    if (useless)
        kind->dictionary = NO_DICTIONARY;
    kind->has_done_well |= !worse;
}

static void count_compressed(const struct traffic_note *note) {
    struct kind *kind = demand_find(note->kind);
    if (!kind || kind->dictionary == NO_DICTIONARY)
        return;
    kind->since_trial += note->weight; /* for a kind whose keys are only ever overwritten */
    kind->left_sum += note->left;
    if (++kind->left_notes == REVIEW_NOTES)
        review(kind);
}

void demand_end_trial(struct kind *kind, int dictionary, double left) {
    bool is_first = kind->expected_left == 0 && dictionary != NO_DICTIONARY;
    double wait = MAX(kind->between_trials * TRIAL_BACKOFF, shortest_wait());
    /* After a change the samples may mix old values and new, so that trial is soon repeated. The
     * very first needs no such second look. */
    if (is_first)
        wait = BETWEEN_TRIALS_MAX / TRIAL_BACKOFF;
    kind->between_trials = MIN(wait, BETWEEN_TRIALS_MAX);
    kind->since_trial = 0;
    kind->expected_left = dictionary == kind->dictionary ? MAX(kind->expected_left, left) : left;
    kind->left_sum = kind->left_notes = 0;
    kind->has_done_well = false;
    kind->dictionary = dictionary;
}

/* Judging demand */

static void add_note(struct kind *kind, const struct traffic_note *note) {
    kind->rank += note->weight;
    if (note->type == NOTE_WANTED) {
        kind->wanted += note->weight;
        kind->wanted_notes++;
        return;
    }
    kind->stored += note->weight;
    kind->since_trial += note->weight;
}

/* Makes a frequent prefix a kind of its own. Until its first trial, it keeps the dictionary of the
 * kind without a prefix. */
static void separate_if_frequent(struct kind *kind, const struct traffic_note *note) {
    double traffic = kind->stored + kind->wanted;
    if (traffic * SEPARATE_SHARE < demand.stored + demand.wanted ||
        traffic < SEPARATE_NOTES_MIN * (double)note->weight)
        return;
    kind->separate = true;
    const struct kind *general = find_exactly(kind_without_prefix(kind->id));
    if (general) {
        kind->dictionary = general->dictionary;
        kind->expected_left = general->expected_left;
    }
}

static void fade(void) {
    demand.since_fading = demand.notes_since_fading = 0;
    demand.stored /= 2;
    demand.wanted /= 2;
    FOR_EACH_KIND(kind) {
        kind->stored /= 2;
        kind->wanted /= 2;
        kind->wanted_notes /= 2;
        kind->rank = kind->rank < 1 ? 0 : kind->rank / 2;
    }
}

static void count_traffic(const struct traffic_note *note) {
    struct kind *kind = find_or_admit(note->kind);
    add_note(kind, note);
    if (!kind->separate) {
        separate_if_frequent(kind, note);
        add_note(find_or_admit(kind_without_prefix(note->kind)), note);
    }
    if (note->type == NOTE_WANTED) {
        demand.wanted += note->weight;
        return;
    }
    demand.stored += note->weight;
    demand.since_fading += note->weight;
    if (++demand.notes_since_fading >= FADE_NOTES_MIN &&
        demand.since_fading * FADE_SHARE >= (double)settings.maxbytes)
        fade();
}

void demand_read_notes(void) {
    for (unsigned i = 0; i < contexts.count; i++) {
        struct traffic_note note;
        for (unsigned read = 0; read < NOTES_MAX && note_read(&contexts.all[i], &note); read++)
            (note.type == NOTE_COMPRESSED ? count_compressed : count_traffic)(&note);
    }
}

static bool is_in_demand(const struct kind *kind) {
    return kind->rank > 0 && kind->separate && kind->wanted_notes >= WANTED_NOTES_MIN &&
           kind->wanted * WANTED_SHARE_OF_KIND >= kind->stored &&
           kind->wanted * WANTED_SHARE_OF_ALL >= demand.stored;
}

struct kind *demand_next_trial(void) {
    struct kind *next = NULL;
    FOR_EACH_KIND(kind) {
        if (is_in_demand(kind) && kind->since_trial >= kind->between_trials &&
            (!next || kind->rank > next->rank))
            next = kind;
    }
    return next;
}

uint64_t demand_publish(void) {
    struct plan_entry plan[KINDS_MAX];
    unsigned length = 0;
    bool compresses = false;
    uint64_t needed = 0;
    FOR_EACH_KIND(kind) {
        if (kind->rank == 0 || !kind->separate)
            continue;
        if (kind->dictionary != NO_DICTIONARY &&
            !dictionary_serves((unsigned)kind->dictionary, kind->id.access_class)) {
            kind->dictionary = NO_DICTIONARY;
            kind->since_trial = 0;
            kind->between_trials = shortest_wait() / TRIAL_BACKOFF;
        }
        if (kind->dictionary != NO_DICTIONARY)
            needed |= (uint64_t)1 << kind->dictionary;
        int dictionary = is_in_demand(kind) ? kind->dictionary : NO_DICTIONARY;
        plan[length++] = (struct plan_entry){kind->id, dictionary};
        compresses |= dictionary != NO_DICTIONARY;
    }
    plan_publish(plan, compresses ? length : 0);
    return needed;
}
