/* survey.h: settling which scheme a command works with.
 *
 * A wrong scheme would have a rebalance move items to where no client looks. So a survey judges the
 * rule that --placement names, or every rule under `--placement auto`, against a sample of the keys
 * that the servers really hold. It finds key prefixes by itself. */
#pragma once

#include "tools/mcctl/placement.h"

struct survey {
    struct scheme scheme;
    bool is_confirmed; /* the sample rules out that it fits by chance */
};

/* Dies unless the options make sense for a pool that will have these servers. Connects to nothing.
 */
void survey_check_options(const struct server_list *to);

/* Dies, naming the cause, if no scheme explains the keys on `from`, or if several do that differ on
 * `to`. A few misplaced keys are tolerated, and under --misplaced any number. */
struct survey survey_pool(const struct server_list *from, const struct server_list *to);

/* For commands that move nothing: takes a named placement on trust, and surveys only for `auto`. */
struct scheme survey_if_auto(const struct server_list *from, const struct server_list *to);

/* Adds "placement" and "key_prefixes" to the open JSON object. */
void scheme_write_json(const struct scheme *scheme);
