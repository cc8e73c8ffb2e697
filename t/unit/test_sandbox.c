/* What a process can still do inside the sandbox. Each attempt runs in a child of its own, since a
 * filter cannot be taken off again. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/options.h"
#include "service/sandbox.h"
#include "t/unit/unit.h"

enum outcome { WORKS, FORBIDDEN, BROKEN };

/* Each returns -1 and sets errno if it fails. */
typedef int attempt(void);

static pid_t test_process;

static enum outcome confined(attempt *act) {
    if (prctl(PR_GET_SECCOMP) < 0) /* as under an emulator */
        skip();
    test_process = getpid();
    settings.drop_privileges = true;
    pid_t child = fork();
    if (child == 0) {
        if (!sandbox_enter())
            _exit(BROKEN);
        _exit(act() >= 0 ? WORKS : errno == EPERM ? FORBIDDEN : BROKEN);
    }
    int status;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : BROKEN;
}

static int run_a_program(void) {
    return execl("/bin/true", "true", NULL);
}

static int start_a_process(void) {
    return fork();
}

static int signal_another_process(void) {
    return kill(test_process, 0);
}

static int change_the_user(void) {
    return setuid(getuid());
}

/* Without a hint for the address, musl would report the refusal as ENOMEM. */
static int map_code(void) {
    void *code = mmap(&test_process, KB, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return code == MAP_FAILED ? -1 : 0;
}

static int open_a_network_socket(void) {
    return socket(AF_INET, SOCK_STREAM, 0);
}

static int open_for_writing(void) {
    return open("/dev/null", O_WRONLY);
}

static int open_for_reading(void) {
    return open("/dev/null", O_RDONLY);
}

static int measure_a_queue(void) {
    int ends[2];
    return pipe2(ends, O_CLOEXEC) == 0 ? ioctl(ends[0], FIONREAD, &(int){0}) : -1;
}

static void *do_nothing(void *context) {
    return context;
}

static int start_a_thread(void) {
    pthread_t thread;
    errno = pthread_create(&thread, NULL, do_nothing, NULL);
    return errno == 0 ? pthread_join(thread, NULL) : -1;
}

static void assert_no_way_out(void) {
    assert_int_equal(confined(run_a_program), FORBIDDEN);
    assert_int_equal(confined(start_a_process), FORBIDDEN);
    assert_int_equal(confined(signal_another_process), FORBIDDEN);
    assert_int_equal(confined(change_the_user), FORBIDDEN);
}

TEST(only_what_serving_needs_is_allowed) {
    options_reset();
    assert_no_way_out();
    assert_int_equal(confined(map_code), FORBIDDEN);
    assert_int_equal(confined(open_a_network_socket), FORBIDDEN);
    assert_int_equal(confined(open_for_writing), FORBIDDEN);
    assert_int_equal(confined(open_for_reading), WORKS);
    assert_int_equal(confined(measure_a_queue), WORKS);
    assert_int_equal(confined(start_a_thread), WORKS);
}

TEST(relaxed_privileges_allow_files_libraries_and_connections) {
    options_reset();
    settings.relaxed_privileges = true;
    assert_no_way_out();
    assert_int_equal(confined(map_code), WORKS);
    assert_int_equal(confined(open_a_network_socket), WORKS);
    assert_int_equal(confined(open_for_writing), WORKS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_serving_needs_is_allowed),
        cmocka_unit_test(relaxed_privileges_allow_files_libraries_and_connections),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
