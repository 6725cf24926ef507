# An earlier run in the same folder must not pass for this one.
for manifest in "$writers"/*.json; do
    [ "$manifest" -ot "$receipt" ] || exec "${merge[@]}"
done
echo "proofbox: no task began to grade, so there is nothing to merge" >&2
exit 1
