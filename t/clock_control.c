/* Makes t/memcached-clock of the daemon: each line on standard input, "advance MS" or "step-wall
 * MS", moves the test clock and is answered with "ok". */
#include <pthread.h>
#include <unistd.h>

#include "base/check.h"
#include "base/str.h"
#include "t/unit/test_clock.h"

static void *obey(void *unused) {
    char line[64];
    for (ssize_t length; (length = read(STDIN_FILENO, line, sizeof line)) > 0;) {
        struct str rest = str_trim((struct str){line, (size_t)length});
        bool advance = str_is(str_token(&rest), "advance");
        int64_t ms;
        CHECK(str_to_i64(rest, &ms));
        if (advance)
            test_clock_advance((uint64_t)ms);
        else
            test_clock_step_wall(ms);
        CHECK(write(STDOUT_FILENO, "ok\n", 3) == 3);
    }
    return unused;
}

__attribute__((constructor)) static void listen_to_the_test(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, obey, NULL) == 0 && pthread_detach(thread) == 0);
}
