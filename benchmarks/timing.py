import subprocess
import sys
import time
from pathlib import Path

import h5py

SLIDEOPS = [sys.executable, "-m", "slideops"]
PEERS = Path(__file__).parent / "peers"


def timed(*command: object) -> tuple[float, str]:
    """The seconds that a whole command takes, and what it printed."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return time.perf_counter() - started, done.stdout + done.stderr


def cells_in(folder: Path) -> int:
    def count(path: Path) -> int:
        with h5py.File(path) as file:
            return len(file["features"])

    return sum(map(count, folder.glob("*.h5")))
