/* The table of grants: what it refuses, and what it allows whom. */
#include <stdio.h>
#include <stdlib.h>

#include "admin/gate.h"
#include "t/unit/unit.h"

static void install(const char *list) {
    struct buf why = {0};
    assert_true(grants_install(list, &why));
}

static enum role role_of(const char *user, const char *key) {
    return rights_role(grants_of(str_of(user)), str_of(key));
}

TEST(without_grants_everyone_may_do_everything) {
    install(NULL);
    assert_null(grants_of(STR("ada")));
    assert_int_equal(role_of("ada", ""), ROLE_ADMIN);
    assert_int_equal(grants_class(STR("key")), 0);
}

TEST(a_user_has_the_highest_role_of_the_grants_that_match) {
    install("ada=write:a:\nada=read:a:b\nada=read\n bob = Admin : :1:x,y \nbob=read::1:");
    assert_int_equal(role_of("ada", "a:b:c"), ROLE_WRITE);
    assert_int_equal(role_of("ada", "a"), ROLE_READ);
    assert_int_equal(role_of("ada", ""), ROLE_READ);
    assert_int_equal(role_of("bob", ":1:x,y"), ROLE_ADMIN);
    assert_int_equal(role_of("bob", ":1:z"), ROLE_READ);
    assert_int_equal(role_of("bob", ":1"), ROLE_NONE);
    assert_int_equal(role_of("Ada", "a:"), ROLE_NONE);
    assert_int_equal(rights_best_role(grants_of(STR("ada"))), ROLE_WRITE);
    assert_int_equal(rights_best_role(grants_of(STR("eve"))), ROLE_NONE);
}

TEST(a_command_that_states_no_access_is_denied_even_to_an_admin) {
    install("ada=admin");
    const struct rights *admin = grants_of(STR("ada"));
    assert_true(gate_allows(admin, &(struct demand){.access = ACCESS_ADMIN}));
    assert_false(gate_allows(admin, &(struct demand){0}));
}

TEST(a_bad_list_changes_nothing) {
    static const char *const lists[] = {
        "", "ada", "=read", "ada=", "ada=root", "ada=read:", "ada=read:a*", "a=read\nb"};
    install("ada=read");
    unsigned generation = grants_generation();
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        struct buf why = {0};
        assert_false(grants_check(lists[i], &why));
        assert_true(str_starts_with(buf_str(&why), STR("--grant ")));
        assert_false(grants_install(lists[i], &why));
        buf_free(&why);
    }
    install("ada=read");
    assert_int_equal(grants_generation(), generation);
    install("ada=write");
    assert_int_not_equal(grants_generation(), generation);
}

enum { USERS = 3, GRANTS = 14, WORD_MAX = 4, KEYS = 60 };

/* Short words of two letters, so that prefixes often nest and repeat. */
static void random_word(char word[WORD_MAX + 1], unsigned *seed) {
    int length = 1 + rand_r(seed) % WORD_MAX;
    for (int i = 0; i < length; i++)
        word[i] = "a\xe9"[rand_r(seed) % 2];
    word[length] = '\0';
}

static void check_random_table(unsigned seed) {
    static const char *const users[USERS] = {"u", "uu", "v"};
    char prefixes[GRANTS][WORD_MAX + 1];
    enum role roles[GRANTS];
    struct buf list = {0};
    for (int i = 0; i < GRANTS; i++) {
        random_word(prefixes[i], &seed);
        roles[i] = ROLE_READ + rand_r(&seed) % 3;
        buf_printf(&list, "\n%s=%s:%s", users[i % USERS], role_name(roles[i]), prefixes[i]);
    }
    install(list.data + 1);
    buf_free(&list);

    uint64_t classes[KEYS];
    unsigned readers[KEYS] = {0};
    for (int k = 0; k < KEYS; k++) {
        char key[WORD_MAX + 1];
        random_word(key, &seed);
        for (int user = 0; user < USERS; user++) {
            enum role expected = ROLE_NONE;
            for (int i = user; i < GRANTS; i += USERS) {
                if (str_starts_with(str_of(key), str_of(prefixes[i])))
                    expected = MAX(expected, roles[i]);
            }
            assert_int_equal(role_of(users[user], key), expected);
            readers[k] |= (unsigned)(expected != ROLE_NONE) << user;
        }
        classes[k] = grants_class(str_of(key));
        for (int other = 0; other < k; other++)
            assert_true(classes[other] != classes[k] || readers[other] == readers[k]);
    }
}

TEST(roles_and_classes_agree_with_a_plain_search) {
    for (unsigned seed = 0; seed < 200; seed++)
        check_random_table(seed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_grants_everyone_may_do_everything),
        cmocka_unit_test(a_user_has_the_highest_role_of_the_grants_that_match),
        cmocka_unit_test(a_command_that_states_no_access_is_denied_even_to_an_admin),
        cmocka_unit_test(a_bad_list_changes_nothing),
        cmocka_unit_test(roles_and_classes_agree_with_a_plain_search),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    grants_forget();
    return failed;
}
