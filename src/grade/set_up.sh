# Runs one command of an installation. If it fails, this notes the command and its last words in $failures, and goes on.
run_step() {
    local output=/tmp/proofbox-output
    if ! /bin/bash -c "$prelude$1" > $output 2>&1; then
        printf '`%.80s` failed: %s\n' "${1%%$'\n'*}" "$(tail -n 1 $output)" >> "$failures"
    fi
    rm -f $output
}
