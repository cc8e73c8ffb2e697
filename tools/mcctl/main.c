/* mcctl: the operator's tool for a pool of servers. It speaks only the wire protocol.
 *
 *   commands   inspect.c (locate, plan, keys)   top.c   mirror.c (copy, rebalance)
 *   copying    follow.c  batch.c  job.c  node.c  marks.c  guard.c  feed.c
 *   talking    dump.c  query.c  wire.c  tls.c
 *   the rest   options.c  servers.c  placement.c  console.c */
#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "tools/mcctl/console.h"
#include "tools/mcctl/options.h"

int main(int argc, char **argv) {
    signal(SIGPIPE, SIG_IGN); /* A lost server is reported where the write fails. */
    int status = options_parse(argc, argv)();
    if (fflush(stdout) != 0 && errno != EPIPE)
        die("cannot write the output: %s", strerror(errno));
    return status;
}
