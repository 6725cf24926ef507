# Defines a podman whose storage is in this folder, and which needs no subuid range and no cgroup.
# XDG_RUNTIME_DIR must name an empty folder with a short path, for podman's sockets.
export HOME="$PWD" XDG_RUNTIME_DIR

podman() {
    command podman --root "$HOME/podman" --runroot "$XDG_RUNTIME_DIR/run" --tmpdir "$XDG_RUNTIME_DIR/tmp" \
        --storage-driver vfs --storage-opt vfs.ignore_chown_errors=true \
        --runtime runc --cgroup-manager cgroupfs --events-backend none "$@"
}

run() {
    podman run --pull never --network none --ulimit host "$@"
}

clean_up() {
    podman rm -fa > /dev/null
    podman system migrate
    unshare -r rm -rf podman
}
trap clean_up EXIT
