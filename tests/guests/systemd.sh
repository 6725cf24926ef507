# A user's session under systemd, with cgroup v2.
expect 'memory by cgroup v2, processes by cgroup v2' 'proofbox doctor'
expect 'memory by watchdog' 'SLURM_JOB_ID=1 proofbox doctor'
expect 'memory by watchdog' 'systemd-run --user --scope --property=MemoryMax=1G sh -c "proofbox doctor; :"'
check_the_basics

# The user's systemd stops ten seconds after the last session has closed.
as_user 'setsid proofbox run --no-checkout -- sh -c "sleep 20; echo outlived" > outlived 2>&1 < /dev/null &'
timeout 90 sh -c 'until grep outlived /home/tester/outlived; do sleep 1; done'
timeout 30 sh -c 'while pgrep -x "proofbox|cat" || find /sys/fs/cgroup -name "proofbox*" | grep .; do sleep 1; done'
