#!/bin/bash
#SBATCH --job-name=harbor
# Runs Harbor's trials on one node, as many at a time as the job has cores.
#
#     sbatch harbor.sbatch --path TASKS --agent AGENT [OTHER OPTIONS OF HARBOR RUN]
set -euo pipefail
export HARBOR_TELEMETRY=0

# A requeued job has the same name, so Harbor resumes it.
exec harbor run --env proofbox.harbor:Environment --yes --quiet \
    --job-name "slurm-$SLURM_JOB_ID" --n-concurrent "$SLURM_CPUS_ON_NODE" "$@"
