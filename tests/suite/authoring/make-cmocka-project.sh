# Makes repos/acme/calc: CTest around one cmocka program, and a change that adds a function and a case for it.
mkdir -p repos/acme/calc/tests
cd repos/acme/calc
git init -qb main
cat > CMakeLists.txt << 'END'
cmake_minimum_required(VERSION 3.18)
project(calc C)
enable_testing()
add_executable(sums tests/sums.c calc.c)
target_link_libraries(sums cmocka)
add_test(sums sums)
END
echo 'int add(int a, int b);' > calc.h
echo 'int add(int a, int b) { return a + b; }' > calc.c
cat > tests/sums.c << 'END'
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <cmocka.h>
#include "../calc.h"

static void adds(void **state) { assert_int_equal(add(2, 3), 5); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(adds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
END
git add .
git commit -qm 'Add sums'

echo 'int twice(int a);' >> calc.h
echo 'int twice(int a) { return 2 * a; }' >> calc.c
sed -i -e '/^static void adds/a static void doubles(void **state) { assert_int_equal(twice(2), 4); }' \
    -e '/cmocka_unit_test(adds)/a cmocka_unit_test(doubles),' tests/sums.c
git commit -qam 'Numbers cannot be doubled (#1)'
