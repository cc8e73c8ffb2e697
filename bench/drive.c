#include "bench/drive.h"

#include <err.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { EVENTS = 256, COMMAND_READ_SIZE = 32 * KB };

struct client {
    struct link link;
    struct batch batch;
    size_t received;
    double due;
    struct client *next_idle;
};

struct run {
    const struct plan *plan;
    struct workload *work;
    struct tally *tally;
    int poller;
    struct client *idle;
    size_t launched, busy;
    double start, now, last_heard;
    bool command_running;
    struct link command;
    char command_tail[5]; /* the last bytes of its reply so far */
};

static char inbox[MB];

/* Events of the connection for plan->during carry no client. */
static struct link open_watched(struct run *run, struct client *client) {
    struct link link = link_open(&run->plan->server);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = client};
    if (epoll_ctl(run->poller, EPOLL_CTL_ADD, link.fd, &event) != 0)
        err(1, "epoll_ctl");
    return link;
}

static void send_command(struct run *run) {
    struct buf line = {0};
    buf_printf(&line, "%s\r\n", run->plan->during);
    link_send(&run->command, &line);
    buf_free(&line);
    run->command_running = true;
}

/* A dump ends with END; any other command is answered in one line. */
static void read_command_reply(struct run *run) {
    const size_t kept = sizeof run->command_tail;
    bool first = run->command_tail[kept - 1] == '\0';
    memcpy(inbox, run->command_tail, kept);
    struct str bytes = {inbox + kept, link_receive(&run->command, inbox + kept, COMMAND_READ_SIZE)};
    if (first && str_starts_with(bytes, STR("BUSY"))) {
        send_command(run);
        return;
    }
    memcpy(run->command_tail, inbox + bytes.len, kept);
    if (first && memmem(bytes.at, MIN(bytes.len, sizeof "SERVER_ERROR"), "ERROR", strlen("ERROR")))
        wrong_reply(bytes);
    if (!strstr(run->plan->during, "dump") || memcmp(run->command_tail, "END\r\n", kept) == 0) {
        run->command_running = false;
        run->tally->command_seconds = run->now - run->start;
    }
}

static bool wants_more(const struct run *run) {
    return !workload_finished(run->work) &&
           (run->now < run->start + run->plan->seconds || run->command_running);
}

static void launch(struct run *run, struct client *client) {
    const struct plan *plan = run->plan;
    batch_reset(&client->batch, plan->compare_every && run->launched % plan->compare_every == 0);
    if (plan->server.transport == TRANSPORT_UDP)
        add_udp_frame(&client->batch);
    run->tally->keys += workload_next(run->work, &client->batch);
    if (plan->reconnect)
        client->link = open_watched(run, client);
    link_send(&client->link, &client->batch.request);
    client->received = 0;
    run->launched++;
    run->busy++;
}

/* At a fixed rate a batch is timed from when it was due, so a stall counts against every batch
 * that it held up, sent or not. */
static void launch_due(struct run *run) {
    while (run->idle && wants_more(run)) {
        size_t rate = run->plan->rate;
        double due = rate ? run->start + (double)run->launched / (double)rate : run->now;
        if (due > run->now)
            return;
        struct client *client = run->idle;
        run->idle = client->next_idle;
        client->due = due;
        launch(run, client);
    }
}

static void make_idle(struct run *run, struct client *client) {
    client->next_idle = run->idle;
    run->idle = client;
}

static void finish(struct run *run, struct client *client) {
    struct tally *tally = run->tally;
    double wait = seconds_on(CLOCK_MONOTONIC) - client->due;
    tally->waits[(size_t)MIN(wait * 1e6, LONGEST_COUNTED_US)]++;
    tally->longest_wait = MAX(tally->longest_wait, wait);
    tally->batches++;
    run->busy--;
    if (run->plan->reconnect)
        link_close(&client->link);
    make_idle(run, client);
}

static void read_reply(struct run *run, struct client *client) {
    bool looked_at = client->batch.compared || run->plan->allow_misses;
    size_t count = (looked_at ? link_receive : link_discard)(&client->link, inbox, sizeof inbox);
    struct str bytes = {inbox, count};
    if (run->plan->allow_misses && client->received == 0 && str_eq(bytes, STR("END\r\n"))) {
        finish(run, client);
        return;
    }
    if (!batch_matches(&client->batch, client->received, bytes))
        wrong_reply(looked_at ? bytes : STR("too_long"));
    client->received += count;
    if (client->received == client->batch.reply_len)
        finish(run, client);
}

/* Polls without sleeping, which spares the server the cost of waking us. */
static void run_to_end(struct run *run) {
    while (wants_more(run) || run->busy > 0) {
        launch_due(run);
        struct epoll_event ready[EVENTS];
        int count = epoll_wait(run->poller, ready, EVENTS, 0);
        run->now = seconds_on(CLOCK_MONOTONIC);
        if (count > 0 || run->busy == 0)
            run->last_heard = run->now;
        if (run->now - run->last_heard > PATIENCE_SECONDS)
            errx(1, "a reply is missing or too short: was a key not stored, or evicted?");
        for (int i = 0; i < count; i++) {
            if (ready[i].data.ptr)
                read_reply(run, ready[i].data.ptr);
            else
                read_command_reply(run);
            launch_due(run);
        }
    }
}

void drive(const struct plan *plan, struct workload *work, struct tally *tally) {
    struct run run = {.plan = plan, .work = work, .tally = tally, .poller = epoll_create1(0)};
    struct client *clients = calloc(plan->connections, sizeof *clients);
    if (!clients || run.poller < 0)
        err(1, "cannot set up %zu connections", plan->connections);
    for (size_t i = 0; i < plan->connections; i++) {
        if (!plan->reconnect)
            clients[i].link = open_watched(&run, &clients[i]);
        make_idle(&run, &clients[i]);
    }
    if (plan->during) {
        run.command = open_watched(&run, NULL);
        send_command(&run);
    }

    double cpu_before = seconds_on(plan->server_cpu);
    run.start = run.now = run.last_heard = seconds_on(CLOCK_MONOTONIC);
    run_to_end(&run);
    tally->cpu_seconds += seconds_on(plan->server_cpu) - cpu_before;
    tally->seconds += run.now - run.start;

    for (size_t i = 0; i < plan->connections; i++) {
        if (!plan->reconnect)
            link_close(&clients[i].link);
        buf_free(&clients[i].batch.request);
        buf_free(&clients[i].batch.reply);
    }
    if (plan->during)
        link_close(&run.command);
    free(clients);
    close(run.poller);
}

size_t tally_percentile(const struct tally *tally, double share) {
    size_t microseconds = 0, seen = tally->waits[0];
    while ((double)seen < share * (double)tally->batches)
        seen += tally->waits[++microseconds];
    return microseconds + 1;
}
