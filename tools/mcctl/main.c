/* mcctl: the operator's tool for a pool of servers. It speaks only the wire protocol.
 *
 *   reports     ping.c  stats.c  top.c (vitals.c)  usage.c (prefix_tree.c)  sizing.c  plan.c
 *   items       keys.c (keys, locate)  item.c (get, set, delete)  flush.c
 *   copying     mirror.c (copy, rebalance)  pass.c  handover.c  walk.c  follow.c  batch.c
 *               job.c  node.c  feed.c  guard.c  ledger.c  marks.c
 *   placement   survey.c  sample.c  placement.c
 *   talking     pool.c  dump.c  spool.c  meta.c  query.c  login.c  binary.c  wire.c  tls.c
 *   the rest    options.c  servers.c  input.c  console.c  json.c  util.c */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "tools/mcctl/console.h"
#include "tools/mcctl/login.h"
#include "tools/mcctl/options.h"

/* A rebalance holds several descriptors for each server, and the usual soft limit is 1024. */
static void allow_more_files(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

int main(int argc, char **argv) {
    signal(SIGPIPE, SIG_IGN); /* A lost server is reported where the write fails. */
    command_fn *run = options_parse(argc, argv);
    allow_more_files();
    wire_setup();
    login_setup();
    int status = run();
    fflush(stdout);
    if (status == EXIT_SUCCESS)
        check_output();
    return status;
}
