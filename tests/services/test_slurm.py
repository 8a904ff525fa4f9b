"""The scripts of infra/slurm on a real SLURM of one node, in a network of its own from which nothing can leave."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from labs import SMALL_SEARCH, make_study, run_json
from running import background, can_unshare
from servers import short_folder

from slideops.features.store import Store
from slideops.models.recipes import load_recipe

SCRIPTS = Path(__file__).parents[2] / "infra/slurm"
CONFIGURATION = """
ClusterName=lab
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/control.pid
SlurmdPidFile={folder}/node.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
SESSION = """
ip link set lo up
ip address add 127.0.0.2/32 dev lo  # or the resolver takes this machine to have no IPv4
head -c 64 /dev/urandom > key && chmod 600 key
munged --foreground --force --socket "$PWD/munge" --key-file key --pid-file munge.pid --seed-file seed &
until test -S munge; do sleep 0.2; done
slurmctld -D & slurmd -D -N localhost &
until sinfo --noheader | grep -q idle; do sleep 1; done
sbatch --wait --array=1-2 --cpus-per-task=1 --output=array-%a.out "$1/embed.sbatch" "$2"
sbatch --wait --cpus-per-task=2 --output=ray.out "$1/ray.sbatch" retrain --study "$2"
"""


@pytest.mark.slow
def test_a_job_array_embeds_and_a_ray_allocation_retrains(lab, tmp_path):
    if not (all(map(shutil.which, ("slurmctld", "slurmd", "munged"))) and os.geteuid() == 0 and can_unshare("--net")):
        pytest.skip("needs root, and Debian's slurmctld, slurmd and slurm-client")
    study = make_study(tmp_path / "study", lab)
    Store.with_encoders(tmp_path, load_recipe("default", SMALL_SEARCH).embedding)
    before = set(Path("/tmp").glob("slideops-*"))
    with short_folder() as folder:
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, host=os.uname().nodename))
        environment = os.environ | {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # so that Ray takes the loopback address as it is
        }
        command = ["unshare", "--net", "bash", "-ec", SESSION, "bash", SCRIPTS, study]
        with background(command, folder / "slurm.log", environment) as slurm:
            status = slurm.process.wait(600)
            said = {file.stem: file.read_text() for file in folder.glob("*.out")}
            assert status == 0, (said, slurm.output)
    assert ["6 of 6 slides" in said[f"array-{task}"] for task in (1, 2)] == [True, True]
    assert set(Path("/tmp").glob("slideops-*")) <= before
    assert "0 slides newly embedded" in said["ray"]
    assert [version["version"] for version in run_json("models", "--study", study)] == [1]
