import json
import os
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import settings
from labs import add_features, add_slides, make_feature_study, make_study, run
from playwright.sync_api import sync_playwright
from running import require
from servers import Seaweed, short_folder

# Importing slideops turns telemetry off, before any test imports a library.
from slideops import api
from slideops.cohort.settings import StudySettings
from slideops.cohort.study import Study
from slideops.services.cluster import Cluster
from slideops.services.prefect_server import orchestrated
from slideops.services.registry import Registry
from slideops.utils.parallel import spin_less

spin_less()
signal.signal(signal.SIGINT, signal.default_int_handler)  # or, run in the background, commands would ignore Ctrl-C
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images, which are other people's and so not in the repository."""
    if "SLIDEOPS_TEST_DATA" not in os.environ:
        pytest.skip("set SLIDEOPS_TEST_DATA to the folder that holds glas/, endometrium/ and formats/")
    return Path(os.environ["SLIDEOPS_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """One real server for all the tests that ask for it, since each new one takes seconds to start."""
    home = tmp_path_factory.mktemp("prefect")
    study = Study(home, StudySettings(name="server", slides=home, labels={"path": home}))
    with orchestrated(study) as server:
        yield server


@pytest.fixture
def shared_prefect(prefect_server, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", prefect_server.url)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", prefect_server.password)


@pytest.fixture
def lab(tmp_path):
    return add_slides(tmp_path / "lab", range(12))


@pytest.fixture
def study(lab, tmp_path):
    return make_study(tmp_path / "study", lab)


@pytest.fixture(scope="session")
def _trained_once(tmp_path_factory):
    """Made by whichever of pytest's workers asks first."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained"
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            lab = add_slides(root / "lab", range(30))
            add_slides(lab, range(100, 106), "unseen", "unseen.csv")
            study = make_study(root / "study", lab)
            (root / "result.json").write_text(run("retrain", "--study", study, "--json").stdout)
    return root, json.loads((root / "result.json").read_text())


@pytest.fixture
def trained(_trained_once, shared_prefect, tmp_path):
    """A copy of a lab of 30 slides, with 6 more in unseen/, and of its study, whose version 1 is champion."""
    root, result = _trained_once
    lab, study = (shutil.copytree(root / name, tmp_path / name) for name in ("lab", "study"))
    settings = study / "study.yaml"
    settings.write_text(settings.read_text().replace(str(root), str(tmp_path)))
    return SimpleNamespace(lab=lab, study=study, result=result)


@pytest.fixture
def quick(shared_prefect, tmp_path):
    """A lab of 60 feature files and its study, which retrains in a moment. Version 1 is its champion."""
    lab = add_features(tmp_path / "lab", range(60), shift=1.5)
    study = make_feature_study(tmp_path / "study", lab)
    assert api.retrain(study).promoted
    return SimpleNamespace(lab=lab, study=study, table=lab / "labels.csv", registry=Registry(Study.open(study)))


@pytest.fixture(scope="module")
def shared_ray(tmp_path_factory):
    """One local Ray for a module's calls to the API, since each new one takes seconds to start."""
    home = tmp_path_factory.mktemp("ray")
    with Cluster(Study(home, StudySettings(name="ray", slides=home, labels={"path": home}))) as cluster:
        yield cluster.nodes


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "Chromium")
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*quiet, "--disable-sync"])


@pytest.fixture
def s3():
    with short_folder() as folder:
        server = Seaweed(folder)
        try:
            server.start()
            yield server
        finally:
            server.stop()
