#!/bin/bash
# Starts Ray on every node of the allocation, and runs one slideops command on it. Submit it with slideops on the PATH:
#   sbatch --nodes=4 --gpus-per-node=4 infra/slurm/ray.sbatch retrain --study STUDY
#SBATCH --job-name=slideops
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
set -euo pipefail

# Other people's jobs share these nodes. So this Ray has a token, a port and a folder of its own.
RAY_AUTH_TOKEN="$(python -c 'import secrets; print(secrets.token_hex(32))')"
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_PORT=$((20000 + SLURM_JOB_ID % 10000)) RAY_FOLDER="/tmp/slideops-$SLURM_JOB_ID-$RANDOM"

address_of() { getent ahostsv4 "$1" | awk '{ print $1; exit }'; }

start_node() {
  local own=(--block --node-ip-address "$(address_of "$SLURMD_NODENAME")" --num-cpus "$SLURM_CPUS_PER_TASK")
  # Unless its home holds this file, Ray asks the cloud's metadata address who it is.
  mkdir --mode 700 "$RAY_FOLDER" && echo '{}' >"$RAY_FOLDER/ray_bootstrap_config.yaml" || return
  export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}" PYTHONUSERBASE="${PYTHONUSERBASE:-$HOME/.local}" HOME="$RAY_FOLDER"
  if ((SLURM_NODEID == 0)); then
    ray start "${own[@]}" --head --port "$RAY_PORT" --include-dashboard false --temp-dir "$RAY_FOLDER/ray"
  else
    ray start "${own[@]}" --address "$HEAD"
  fi
}

HEAD="$(address_of "$SLURMD_NODENAME"):$RAY_PORT"
export HEAD
export -f address_of start_node
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" --kill-on-bad-exit bash -c start_node &
nodes=$!
# srun kills its tasks outright, so they cannot clear up after themselves.
trap 'kill "$nodes" 2>/dev/null || true; wait; srun --overlap rm -rf "$RAY_FOLDER"' EXIT

# Work is divided among the nodes that are up when it starts.
count_nodes='import os, ray; ray.init(os.environ["HEAD"]); print(sum(node["Alive"] for node in ray.nodes()))'
until (: <"/dev/tcp/${HEAD/://}") 2>/dev/null && [[ "$(python -c "$count_nodes" 2>/dev/null)" == "$SLURM_JOB_NUM_NODES" ]]; do
  kill -0 "$nodes" 2>/dev/null || { echo "Ray did not start on every node. Its messages are above." >&2; exit 1; }
  sleep 2
done

RAY_ADDRESS="$HEAD" slideops "$@"
