# Reports the test $1 by the exit status $2.
report() {
    if [ "$2" = 0 ]; then
        echo "PASS: $1"
    else
        echo "FAIL: $1"
        status=1
    fi
}
