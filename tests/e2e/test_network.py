"""The demo, with no network to use and every attempt to use one recorded."""

import re
import shutil
from ipaddress import ip_address
from pathlib import Path

import pytest
from labs import SLIDEOPS, read_csv
from running import background, can_unshare

from slideops.features.store import Store
from slideops.models.recipes import load_recipe
from slideops.slides.annotations.reading import read_regions

CHECKOUT = Path(__file__).parents[2]
_ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')
pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Its folder, and the calls that it made, or None where they cannot be watched."""
    root = tmp_path_factory.mktemp("demo")
    Store.with_encoders(root, load_recipe("default", {}).embedding)
    command, trace = [SLIDEOPS, "demo", root / "demo"], root / "trace"
    if can_unshare("--net") and shutil.which("strace") and shutil.which("ip"):
        calls = "trace=connect,sendto,sendmsg,sendmmsg,bind,listen"
        watched = ["strace", "-f", "-qq", "--seccomp-bpf", "-yy", "-s0", "-e", calls, "-e", "signal=none", "-o", trace]
        command = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *watched, *command]
    with background(command, root / "demo.out") as running:
        assert running.finish() == 0, running.output
    return root / "demo", running.output, trace.read_text().splitlines() if trace.exists() else None


@pytest.fixture
def calls(demo):
    if demo[2] is None:
        pytest.skip("needs strace, ip and the right to make a network namespace")
    return demo[2]


def test_the_demo_promotes_a_model_and_scores_unseen_slides(demo):
    folder, output, _ = demo
    rows = read_csv(folder / "results/predictions.csv")
    assert "Version 1 is the champion" in output
    assert {row["slide_id"] for row in rows} == {row["slide_id"] for row in read_csv(folder / "lab/unseen.csv")}
    assert {row["status"] for row in rows} <= {"ok", "review"}
    assert {file.stem for file in (folder / "results/heatmaps").iterdir()} == {row["slide_id"] for row in rows}
    assert (folder / "data.dvc").read_text() == (CHECKOUT / "data.dvc").read_text()


def test_the_most_attended_cell_lies_in_a_lesion(demo):
    folder, found = demo[0], []
    for row in read_csv(folder / "results/predictions.csv"):
        if row["prediction"] == row["label"] != "normal":
            marked = read_regions(folder / f"results/qupath/{row['slide_id']}.geojson")[0].shape
            lesions = read_regions(folder / f"lab/annotations/{row['slide_id']}.xml")
            found.append(any(lesion.shape.contains(marked.centroid) for lesion in lesions))
    assert len(found) >= 5
    assert sum(found) >= 0.7 * len(found)


def test_the_demo_aims_nothing_beyond_loopback(calls):
    aimed = [(call, host) for call in calls if " bind(" not in call for host in _hosts(call)]
    assert aimed
    # A name server may be on loopback, and would pass the question on.
    assert [call for call, host in aimed if not _is_loopback(host) or "htons(53)" in call] == []


def test_the_demo_listens_on_loopback_only(calls):
    listening = re.findall(r" listen\(\d+<TCP(?:v6)?:\[(.*?)\]>", "\n".join(calls))
    assert listening
    assert [place for place in listening if not _is_loopback(place.rpartition(":")[0].strip("[]"))] == []


def _hosts(call):
    return [four or six for four, six in _ADDRESS.findall(call)]


def _is_loopback(host):
    address = ip_address(host or "0.0.0.0")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
