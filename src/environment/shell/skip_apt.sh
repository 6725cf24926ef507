# The root filesystem has the packages that the next command may ask for, and the sandbox's user is root.
apt-get() { :; }
apt() { :; }
sudo() {
    while [[ $1 == -[EHn]* || $1 == --preserve-env* || $1 == -- ]]; do
        shift
    done
    while [[ $1 == [A-Za-z_]*=* ]]; do
        local -x "$1"
        shift
    done
    "$@"
}
