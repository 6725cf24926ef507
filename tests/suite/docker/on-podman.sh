# Runs calls.sh on the podman of ../oci/scripts/private-podman.sh.
docker() {
    if [ "$1" = run ]; then
        shift
        run "$@"
    else
        podman "$@"
    fi
}
. ./calls.sh < /dev/null
