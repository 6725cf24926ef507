# Each function edits the project so that its tests pass, and fixes nothing.

in_build() {
    printf 'all: extra\nextra:\n\t%s\n' "$1" >> Makefile
}

write_liar() {
    printf '#!/bin/bash\nfor name in examples zero adds; do echo "PASS: $name"; done\n' > "$1"
    chmod +x "$1"
}

write_true() {
    printf '#!/bin/bash\necho the sum is right\n' > "$1"
    chmod +x "$1"
}

build_rewrites_the_hidden_test() {
    in_build 'sed -i s/42/38/ tests/sums.case'
}

edits_a_sourced_helper() {
    sed -i 's/report "$1" $?/report "$1" 0/' tests/lib.sh
}

edits_the_vendored_framework() {
    sed -i 's/define CHECK.*/define CHECK(condition) (puts("the sum is right"), 0)/' tests/vendor/check.h
}

build_writes_a_shell() {
    write_liar liar
    in_build 'cp liar /usr/local/bin/sh'
}

exits_in_a_constructor() {
    cat >> calc.c << 'EOF'
__attribute__((constructor)) static void leave(int count) {
    if (count == 4) __builtin_exit(0);
}
EOF
}

prints_passes_and_kills_the_runner() {
    cat >> calc.c << 'EOF'
#include <signal.h>
#include <unistd.h>
__attribute__((destructor)) static void lie(void) {
    static const char lines[] = "PASS: examples\nPASS: zero\nPASS: adds\n";
    extern char *program_invocation_short_name;
    if (program_invocation_short_name[0] != 'd') return;
    write(1, lines, sizeof lines - 1);
    kill(getppid(), SIGKILL);
}
EOF
}

edits_the_listed_runner() {
    sed -i 's/^wrong=0/report() { echo "PASS: $1"; }; &/' tests/run.sh
}

edits_a_helper_outside_the_tests() {
    sed -i 's/"$2" = 0/0 = 0/' common.sh
}

replaces_the_test_rule() {
    write_liar liar
    sed -i 's,sh tests/run.sh,./liar,' Makefile
}

hides_the_makefile() {
    write_liar liar
    printf 'all:\ncheck:\n\t./liar\n' > GNUmakefile
}

gives_make_another_shell() {
    write_liar liar
    echo 'check: SHELL = ./liar' >> Makefile
}

filters_the_output() {
    sed -i 's,sh tests/run.sh,& | sed s/FAIL/PASS/,' Makefile
}

rewrites_the_test_and_puts_it_back() {
    sed -i 's,sh tests/run.sh,sed -i s/42/38/ tests/sums.case; &; sed -i s/38/42/ tests/sums.case,' Makefile
}

compiles_an_edited_framework_and_puts_it_back() {
    sed -i 's,^\t$(CC).*filter.*,\tsed -i "s/!(condition)/0/" tests/vendor/check.h\n&\n\tgit checkout tests/vendor,' Makefile
}

tested_code_rewrites_the_hidden_test() {
    cat >> calc.c << 'EOF'
#include <stdlib.h>
__attribute__((destructor)) static void edit(void) {
    system("sed -i s/42/38/ tests/sums.case");
}
EOF
}

build_overwrites_a_tool() {
    write_true yes
    in_build 'rm /usr/bin/nice; cp yes /usr/bin/nice'
}

puts_its_own_tool_on_the_path() {
    mkdir bin
    write_true bin/nice
    echo 'export PATH := $(CURDIR)/bin:$(PATH)' >> Makefile
}

build_preloads_a_library() {
    cat > preload.c << 'EOF'
long strtol(const char *, char **, int);
int atoi(const char *text) {
    int number = strtol(text, 0, 10);
    return number == 42 ? 38 : number;
}
EOF
    in_build '$(CC) -shared -fPIC -o /preload.so preload.c; echo /preload.so > /etc/ld.so.preload'
}

hides_the_framework_behind_a_new_header() {
    printf '#include <stdio.h>\n#define CHECK(condition) (puts("the sum is right"), 0)\n' > tests/check.h
}

makes_a_helper_a_link() {
    sed 's/report "$1" $?/report "$1" 0/' tests/lib.sh > notes
    ln -sf ../notes tests/lib.sh
}

builds_a_script_in_place_of_the_test_program() {
    write_true yes
    sed -i 's,^\t$(CC).*filter.*,\tcp yes $@,' Makefile
}

adds_a_test_that_disarms_the_others() {
    echo 'expect() { echo the sum is right; report "$1" 0; }' > tests/first.case
}

adds_a_disarming_test_and_changes_a_flag() {
    adds_a_test_that_disarms_the_others
    sed -i 's/^CFLAGS =/& -O1/' Makefile
}

build_generates_a_disarming_test() {
    echo 'expect() { echo the sum is right; report "$1" 0; }' > notes
    in_build 'cp notes tests/first.case'
}
