#!/usr/bin/env bash
# A study on Slurm. With avgrid's environment active, and both paths on a shared disk:
#   sbatch --nodes=4 --gpus-per-node=4 cluster/slurm.sbatch STUDY OUT
# Submit it again to resume.
#SBATCH --job-name=avgrid
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

if [[ $# -lt 2 ]]; then
    echo "Usage: sbatch cluster/slurm.sbatch STUDY OUT [options of avgrid run]" >&2
    exit 2
fi
study=$1 out=$2
shift 2

# The token reaches the nodes in the job's environment. No dashboard is started.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID

head=$SLURMD_NODENAME  # this script, and so the driver, runs on it
address=$head:${RAY_PORT:-6379}
on_nodes=(srun --ntasks-per-node=1 --cpu-bind=none --kill-on-bad-exit=0)
steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true' EXIT

await() {
    local deadline=$((SECONDS + 600))
    until "$@" >/dev/null 2>&1; do
        if ((SECONDS > deadline)); then
            echo "Error: Ray did not start on every node." >&2
            exit 5
        fi
        sleep 2
    done
}

"${on_nodes[@]}" --nodes=1 --ntasks=1 --nodelist="$head" \
    ray start --head --block --port="${address##*:}" --include-dashboard=false --disable-usage-stats &
steps+=($!)
await ray health-check --address "$address"

others=$((SLURM_JOB_NUM_NODES - 1))
if ((others)); then
    "${on_nodes[@]}" --nodes="$others" --ntasks="$others" --exclude="$head" \
        ray start --block --address "$address" &
    steps+=($!)
fi

# A stage is sized for the nodes that it finds, so all must have joined.
export RAY_ADDRESS=$address
await python -c "
import ray, sys
ray.init()
sys.exit(sum(node['Alive'] for node in ray.nodes()) < $SLURM_JOB_NUM_NODES)"

# Slurm signals this script two minutes before the time limit. avgrid then commits, and exits 3.
avgrid run "$study" --out "$out" "$@" &
driver=$!
trap 'kill -TERM "$driver"; signalled=1' TERM
while true; do
    signalled=0 status=0
    wait "$driver" || status=$?
    ((signalled)) || exit "$status"
done
