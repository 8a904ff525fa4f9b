import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.usefixtures("real_data")
def test_memory_and_open_files_do_not_grow_with_the_slide_or_the_batch():
    script = Path(__file__).parents[2] / "benchmarks/memory.py"
    said = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    print(said)
    gigabytes, files = zip(*re.findall(r"([\d.]+) GB, (\d+) open files", said), strict=True)
    assert len(gigabytes) == 4
    assert max(map(float, gigabytes)) < 3
    assert max(map(int, files)) < 3 * min(map(int, files))
