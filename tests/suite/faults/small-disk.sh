# Mounts a file system of $size at ../disk, and defines the steps of a test. The arguments are an `eval` command.
mkdir ../disk
mount -t tmpfs -o "size=$size" none ../disk
proofbox=$1
shift
arguments=$*

# Takes all the room that is left.
fill() {
    cat /dev/zero >> ../disk/filler 2> /dev/null || :
}

# `grade ID FLAGS...` runs the command, with its output in ID, its errors in ID.said and its status in ID.status.
grade() {
    id=$1
    shift
    status=0
    $proofbox $arguments --run-id "$id" "$@" > "$id" 2> "$id.said" || status=$?
    echo $status > "$id.status"
}
