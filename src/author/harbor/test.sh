#!/bin/bash
# proofbox.harbor:Environment grades the agent's changes in sandboxes of their own, and puts the verdict beside this file.
set -eu
verdict=$(dirname "$0")/verdict
if [ ! -d "$verdict" ]; then
    echo "There is no verdict. Run this task with --env proofbox.harbor:Environment." >&2
    exit 1
fi
cp "$verdict/reward.txt" "$verdict/result.json" /logs/verifier/
cat "$verdict/summary.txt"
