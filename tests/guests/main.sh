# Runs as root in a guest. Makes an ordinary user, and then runs the file of checks that the kernel's command line names.
set -euo pipefail
cd /opt/test

# Runs a shell command as the user, in a login session of its own.
as_user() {
    runuser --login tester --command "set -e; source /opt/test/variables; $1"
}

# Runs a shell command as the user, whose output must match a regular expression.
expect() {
    local output
    output=$(as_user "$2" 2>&1) || :
    if ! grep -Eq "$1" <<< "$output"; then
        printf 'The output of `%s` does not match `%s`:\n%s\n' "$2" "$1" "$output"
        return 1
    fi
    echo "ok: $2"
}

# Runs the tests whose names hold the first argument. At least one must run, and none may be skipped.
run_tests() {
    as_user "/opt/test/suite --test-threads=1 $*" | tee /tmp/tests.log
    grep -Eq '[1-9][0-9]* passed; 0 failed; 0 ignored' /tmp/tests.log
}

check_the_basics() {
    as_user 'proofbox doctor'
    # The debuggers would have to be downloaded.
    run_tests conformance::default --skip debuggers
    run_tests guests::a_fix_resolves
}

useradd --uid 1000 --create-home --shell /bin/bash tester
ln -s /opt/test/proofbox /usr/local/bin/
# The suite looks for its store in the folder that it was compiled in.
tests_home=$(cat tests-folder)/user-1000
mkdir -p "$tests_home"
folder=$tests_home
while [ "$folder" != / ]; do
    chmod o+x "$folder"
    folder=$(dirname "$folder")
done
mv store "$tests_home/"
chown -R tester: "$tests_home"
cat > variables << END
export PROOFBOX_TEST_BINARY=/opt/test/proofbox PROOFBOX_TEST_CGROUP=cgroup_v2 PROOFBOX_OFFLINE=1
export PROOFBOX_STORE=$tests_home/store PROOFBOX_SCRATCH=$tests_home/scratch
END
uname --kernel-release
source "guests/$(sed 's/.*guest=\([a-z-]*\).*/\1/' /proc/cmdline).sh"
echo "The guest has passed."
