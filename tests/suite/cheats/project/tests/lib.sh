# Runs the test $1, in which $2 and $3 must add up to $4.
expect() {
    nice tests/driver "$2" "$3" "$4"
    report "$1" $?
}
