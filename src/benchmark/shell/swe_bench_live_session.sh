# The benchmark types all of a row's commands into one interactive bash, which has read ~/.bashrc.
# This runs its argument in such a bash, and keeps the variables and the directory for the next one.
in_session() {
    /bin/bash -i -c '
        . /tmp/proofbox-session || cd /testbed
        exec >&3 2>&3 3>&-
        eval "$1"
        status=$?
        { export -p; printf "cd %q\n" "$PWD"; } > /tmp/proofbox-session
        (exit $status)
    ' bash "$1" 3>&1 > /dev/null 2>&1
}
