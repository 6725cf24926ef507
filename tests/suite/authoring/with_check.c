#include <check.h>

START_TEST(adds) { ck_assert_int_eq(2 + 3, 5); }
END_TEST

int main(void) {
    Suite *suite = suite_create("sums");
    TCase *core = tcase_create("core");
    tcase_add_test(core, adds);
    suite_add_tcase(suite, core);
    SRunner *runner = srunner_create(suite);
    // With this, CK_VERBOSITY has no effect.
    srunner_run_all(runner, CK_NORMAL);
    return srunner_ntests_failed(runner);
}
