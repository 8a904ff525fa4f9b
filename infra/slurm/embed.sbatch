#!/bin/bash
# Embeds a study's slides as a job array, each task taking its share. Submit it with slideops on the PATH:
#   sbatch --array=1-20 --gpus=1 infra/slurm/embed.sbatch STUDY
#SBATCH --job-name=slideops-embed
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

exec slideops embed --study "${1:?Name the study}"
