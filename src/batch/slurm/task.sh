# USR1 warns of the time limit. TERM comes when Slurm itself cancels or requeues the task.
signal=
trap 'signal=${signal:-USR1}' USR1
trap 'signal=TERM' TERM
"${grade[@]}" --shard "$SLURM_ARRAY_TASK_ID/$shards" &
[ -n "$signal" ] || wait $!
status=$?
[ -n "$signal" ] || exit $status

kill -TERM $!
wait $!
status=$?
# Only a task that the time limit cut short is requeued.
if [ $status -le 128 ] || [ $signal != USR1 ]; then
    exit $status
fi
cure="submit again with --only $SLURM_ARRAY_TASK_ID"
# SLURM_JOB_ID will not do for requeueing: for one of the tasks it names the whole array.
if [ "${SLURM_RESTART_COUNT:-0}" -ge "$requeues" ]; then
    echo "proofbox: out of time, with all $requeues of --requeues used; $cure" >&2
elif ! scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"; then
    echo "proofbox: out of time, and Slurm would not requeue this task; $cure" >&2
fi
exit $status
