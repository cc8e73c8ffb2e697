#include "tools/mcctl/pool.h"

#include <pthread.h>
#include <stdlib.h>

#include "tools/mcctl/json.h"
#include "tools/mcctl/login.h"

#define THREAD_STACK_BYTES (512 * KB)

struct errand {
    pthread_t thread;
    const struct server *server;
    struct member *member;
    ask_fn *ask;
};

struct pool pool_new(const struct server_list *servers, size_t result_size) {
    struct member *members = allocated(calloc(servers->count, sizeof(*members)));
    for (size_t i = 0; i < servers->count; i++)
        members[i].result = allocated(calloc(1, MAX(result_size, 1)));
    return (struct pool){servers, members, members + servers->count};
}

static void *run_errand(void *argument) {
    const struct errand *errand = argument;
    struct wire *wire = &errand->member->wire;
    if (!wire->server)
        login_open(wire, errand->server, WIRE_MAY_FAIL);
    if (errand->ask && !wire_failed(wire))
        errand->ask(wire, errand->member->result);
    return NULL;
}

void pool_ask(struct pool *pool, ask_fn *ask) {
    size_t count = pool->servers->count;
    struct errand *errands = allocated(calloc(count, sizeof(*errands)));
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    for (size_t i = 0; i < count; i++) {
        errands[i] = (struct errand){
            .server = &pool->servers->at[i], .member = &pool->members[i], .ask = ask};
        int error = pthread_create(&errands[i].thread, &attributes, run_errand, &errands[i]);
        if (error)
            die("cannot start a thread for each of %zu servers: %s", count, strerror(error));
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(errands[i].thread, NULL);
    pthread_attr_destroy(&attributes);
    free(errands);
}

void pool_reconnect(struct pool *pool) {
    for (struct member *member = pool->members; member < pool->end; member++)
        if (wire_failed(&member->wire))
            wire_close(&member->wire);
}

void pool_list(struct pool *pool, const char *prefix, item_fn *visit, void *context) {
    struct str wanted = str_of(prefix ? prefix : "");
    pool_ask(pool, NULL); /* finds the dead servers all at once */
    for (size_t i = 0; i < pool->servers->count; i++) {
        struct dump *dump = dump_open(&pool->members[i].wire);
        for (struct listed item; dump_next(dump, &item);)
            if (str_starts_with(item.key, wanted) && !visit(context, i, &item))
                break;
        dump_close(dump);
    }
}

int pool_name_width(const struct pool *pool) {
    size_t width = strlen("SERVER");
    for (size_t i = 0; i < pool->servers->count; i++)
        width = MAX(width, strlen(pool->servers->at[i].name));
    return (int)width;
}

void pool_write_json(const struct pool *pool, void (*describe)(const void *result)) {
    json_open_array("servers");
    for (const struct member *member = pool->members; member < pool->end; member++) {
        json_open_object(NULL);
        json_string("server", member->wire.server->name);
        json_bool("ok", !wire_failed(&member->wire));
        if (wire_failed(&member->wire))
            json_string("error", member->wire.problem);
        else if (describe)
            describe(member->result);
        json_close();
    }
    json_close();
}

int pool_close(struct pool *pool) {
    int status = EXIT_SUCCESS;
    fflush(stdout); /* so that a terminal shows the failures last */
    for (struct member *member = pool->members; member < pool->end; member++) {
        if (wire_failed(&member->wire)) {
            note_user("%s: %s", member->wire.server->name, member->wire.problem);
            status = EXIT_FAILURE;
        }
        wire_close(&member->wire);
        free(member->result);
    }
    free(pool->members);
    return status;
}
