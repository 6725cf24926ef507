#!/bin/bash
#SBATCH --job-name=nemo-gym
# Runs a command, such as a training run, with `proofbox serve` beside it at $PROOFBOX_SOCKET.
#
#     sbatch reward.sbatch DATASET [FLAGS OF SERVE] -- COMMAND...
set -euo pipefail
serve=()
while [ "$1" != -- ]; do
    serve+=("$1")
    shift
done
shift

# A cluster's $TMPDIR can be longer than a socket's path may be.
folder=$(mktemp -d -p /tmp)
export PROOFBOX_SOCKET=$folder/proofbox.sock
exec {address}< <(exec proofbox serve --offline --socket "$PROOFBOX_SOCKET" "${serve[@]}")
server=$!
trap 'kill "$server" && wait "$server"; rm -rf "$folder"' EXIT
# It prints its address once it listens, and nothing if it cannot start.
read -r -u "$address" _

"$@"
