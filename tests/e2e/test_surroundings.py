"""Proxies, odd paths and names, read-only disks, containers and access rules."""

import http.client
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from labs import SLIDEOPS, add_slides, configure, make_study, read_csv, run, run_json, take_version
from running import can_unshare
from servers import BUCKET

from slideops import api
from slideops.features.store import Store
from slideops.flows.scoring import score_inbox
from slideops.models.recipes import load_recipe
from slideops.serving.scoring.downloads import local_sources
from slideops.slides.discovery import slides_in


@contextmanager
def listening_with(handle):
    handler = type("Handler", (BaseHTTPRequestHandler,), dict.fromkeys(("do_GET", "do_HEAD", "do_CONNECT"), handle))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_a_study_at_an_odd_path_retrains_and_scores_behind_a_proxy(tmp_path):
    asked = []

    def refuse(request):
        asked.append(request.path)
        request.send_error(403)

    root = tmp_path / "which? 50%25 #1"
    lab = add_slides(add_slides(root / "lab", range(20)), [100, 101], "unseen", "unseen.csv")
    (lab / "unseen/s101.svs").rename(lab / "unseen/caf\udce9.svs")
    (lab / "unseen/d\udce9j\udce0").mkdir()
    (lab / "unseen/d\udce9j\udce0/cass\udce9.svs").write_text("not a slide")
    study = make_study(root / "study", lab)
    Store.with_encoders(root, load_recipe("default", {}).embedding)  # the weights cannot come through this proxy
    with listening_with(refuse) as proxy:
        plain = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
        proxied = plain | {"HTTP_PROXY": proxy, "https_proxy": proxy, "NO_PROXY": "intranet", "no_proxy": "intranet"}
        assert run_json("retrain", "--study", study, env=proxied)["promoted"]
        sources = (lab / "unseen").iterdir()
        run("score", *sources, "--study", study, "--out", root / "out", env=proxied, status=1)
    assert asked == []
    calls = {row["slide_id"]: row["prediction"] for row in read_csv(root / "out/predictions.csv")}
    assert calls == {"caf%E9": "tumor", "cass%E9": "", "s100": "normal"}
    assert sorted(path.name for path in tmp_path.iterdir()) == [root.name]

    for name in ("plain", "again?"):
        study = study.rename(tmp_path / name)
        [version] = api.models(study)
        assert (version.champion, Path(version.card).is_relative_to(study), Path(version.card).exists()) == (True,) * 3


def test_one_name_twice_in_the_inbox_stops_no_slide(trained):
    inbox = trained.lab / "inbox"
    for source, name in {"s100": "mon/7.svs", "s101": "tue/7.svs", "s102": "tue/7.tif", "s103": "8.svs"}.items():
        (inbox / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(trained.lab / f"unseen/{source}.svs", inbox / name)
    configure(trained.study, schedule={"inbox": str(inbox), "settle_seconds": 0})
    for _ in range(2):
        score_inbox(trained.study)
    [table] = trained.study.glob("results/*/predictions.csv")
    calls = {row["slide_id"]: row["prediction"] for row in read_csv(table)}
    assert calls == {"mon/7": "normal", "tue/7.svs": "tumor", "tue/7.tif": "normal", "8": "tumor"}


@pytest.mark.skipif(not can_unshare("--mount"), reason="needs the right to make a mount namespace")
@pytest.mark.long
def test_a_read_only_study_is_listed_and_scores(trained, tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL")
    shutil.rmtree(trained.study / ".slideops/secrets")

    def read_only(*arguments):
        mounted = ["unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', trained.study]
        command = [*mounted, SLIDEOPS, *arguments, "--study", trained.study]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert "Version 1 (the champion, in service)" in read_only("models").stdout
    scored = read_only("score", trained.lab / "slides", "--out", tmp_path / "out")
    assert scored.returncode == 0, scored.stderr
    assert [row["in_training"] for row in read_csv(tmp_path / "out/predictions.csv")].count("true") == 24
    refused = read_only("retrain")
    assert (refused.returncode, "is read-only" in refused.stderr) == (2, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")
@pytest.mark.usefixtures("shared_prefect")
def test_a_study_at_the_root_of_a_volume_that_is_anothers(lab, tmp_path):
    (volume := tmp_path / "volume").mkdir()
    os.chown(volume, 4321, 4321)
    version = take_version(make_study(volume, lab)).version
    assert version in subprocess.check_output(["git", "--git-dir", volume / ".git", "log"], text=True)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 2**30}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": 2**30, "slurm/job/step/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 2**30}),
    ],
    ids=["container", "job", "cgroups v1"],
)
def test_memory_is_the_containers_or_the_jobs(tmp_path, membership, limits):
    from slideops.utils.parallel import usable_memory

    files = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": value for name, value in limits.items()}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert usable_memory(tmp_path) == 2**30


@pytest.fixture
def guarded_s3(s3, monkeypatch):
    """Before the server stands the usual rule: only prefixes under `lab/` may be listed."""

    def guard(request):
        query = parse_qs(urlsplit(request.path).query)
        if "list-type" in query and not query.get("prefix", [""])[0].startswith("lab/"):
            request.send_error(403)
            return
        connection = http.client.HTTPConnection(urlsplit(s3.environment["AWS_ENDPOINT_URL"]).netloc)
        connection.request(request.command, request.path, headers=dict(request.headers))
        answer = connection.getresponse()
        request.send_response_only(answer.status)
        for header in answer.getheaders():
            if header[0].lower() != "transfer-encoding":
                request.send_header(*header)
        request.end_headers()
        request.wfile.write(answer.read())

    with listening_with(guard) as url:
        for name, value in (s3.environment | {"AWS_ENDPOINT_URL": url}).items():
            monkeypatch.setenv(name, value)
        yield s3


def test_s3_is_listed_as_the_usual_rule_allows_and_a_slide_comes_with_all_its_files(guarded_s3, real_data, tmp_path):
    dicom = sorted((real_data / "formats/dicom/boxes").iterdir())
    other = next((real_data / "formats/dicom/camelyon_jpeg").iterdir())
    objects = {f"lab/dicom/{file.name}": file.read_bytes() for file in [*dicom, other]}
    objects |= dict.fromkeys(("lab/a.mrxs", "lab/a/Slidedat.ini", "lab/a/Data0.dat", "lab/ab.svs", "lab2/c.svs"), b"x")
    for key, content in objects.items():
        guarded_s3.client.put_object(Bucket=BUCKET, Key=key, Body=content)

    def fetched(name):
        slides = slides_in(local_sources([f"s3://{BUCKET}/{name}"], tmp_path), None)
        return sorted(sorted(file.name for file in slide.files) for slide in slides)

    mirax, series = ["Data0.dat", "Slidedat.ini", "a.mrxs"], [file.name for file in dicom]
    assert fetched("lab/") == fetched("lab") == sorted([mirax, series, [other.name], ["ab.svs"]])
    assert fetched("lab/a.mrxs") == [mirax]
    assert fetched(f"lab/dicom/{dicom[-1].name}") == [series]
    study = make_study(
        tmp_path / "study", add_slides(tmp_path / "own", range(2)), services={"storage": "s3://lab/lab/"}
    )
    assert api.doctor(study)[-1].status == "ok"
