import json
import shutil
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import httpx
import pytest
from labs import add_slides, change_row, configure, make_study, read_csv, run, run_json
from running import free_ports, listening, slideops

from slideops.cohort.study import Study
from slideops.errors import SlideopsError
from slideops.flows.scheduling import timetable
from slideops.services.registry import Registry
from slideops.serving.scoring.inbox import Inbox

EVERY_MINUTE, YEARLY = "* * * * *", "0 0 1 7 *"


@pytest.fixture
def webhook(monkeypatch):
    calls = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("SLIDEOPS_WEBHOOK", f"http://127.0.0.1:{server.server_port}/hook-secret")
        yield calls
        server.shutdown()


class PatientClient(httpx.Client):
    def send(self, request, **options):
        """Prefect answers 503 while its database is busy, and its own clients ask again too."""
        for _ in range(20):
            response = super().send(request, **options)
            if response.status_code != 503:
                break
            time.sleep(0.25)
        return response


class Prefect:
    def __init__(self, url, password):
        self.http = PatientClient(base_url=url, auth=tuple(password.split(":")), timeout=120)

    def find(self, kind, **filters):
        return self.http.post(f"/{kind}/filter", json=filters).raise_for_status().json()

    def runs(self, flow, *states):
        state = {"state": {"type": {"any_": states}}, "deployment_id": {"is_null_": False}}
        return self.find("flow_runs", flows={"name": {"any_": [flow]}}, flow_runs=state, sort="START_TIME_ASC")

    def deployment(self, flow, study="study"):
        return self.http.get(f"/deployments/name/{flow}/{study}").json()

    def run_now(self, flow):
        made = self.http.post(f"/deployments/{self.deployment(flow)['id']}/create_flow_run", json={})
        return made.raise_for_status().json()["id"]

    def state(self, run_id):
        return self.http.get(f"/flow_runs/{run_id}").json()["state_type"]

    def artifacts(self, run_id):
        return {a["key"]: a["data"] for a in self.find("artifacts", artifacts={"flow_run_id": {"any_": [run_id]}})}


@pytest.mark.slow
def test_a_schedule_retrains_scores_each_slide_once_and_reports_failure(trained, webhook, tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL")
    monkeypatch.delenv("PREFECT_API_AUTH_STRING")
    study, inbox, (port,) = trained.study, trained.lab / "unseen", free_ports(1)
    add_slides(trained.lab, range(30, 40))
    crons = {"retrain": EVERY_MINUTE, "score": EVERY_MINUTE}
    configure(study, schedule=crons | {"inbox": str(inbox), "settle_seconds": 1, "timezone": "Europe/Paris"})
    before = {file: file.stat().st_ctime_ns for file in [inbox, *inbox.iterdir()]}

    with slideops(tmp_path, "schedule", "--study", study, "--port", port) as schedule:
        schedule.wait_until(lambda: f"Prefect is at http://127.0.0.1:{port}" in schedule.output)
        password = (study / ".slideops/prefect/password").read_text()
        prefect = Prefect(f"http://127.0.0.1:{port}/api", password)
        assert httpx.post(f"http://127.0.0.1:{port}/api/flows/filter").status_code == 401
        assert "<html" in httpx.get(f"http://127.0.0.1:{port}/", follow_redirects=True).text
        assert "already serving" in run("schedule", "--study", study, status=2).stderr

        schedule.wait_until(lambda: webhook or prefect.runs("score-inbox", "COMPLETED"), every=2)
        schedule.wait_until(lambda: webhook or prefect.runs("retrain", "COMPLETED"), every=2)
        assert webhook == []
        retrained = prefect.runs("retrain", "COMPLETED")[0]
        assert "auto-scheduled" in retrained["tags"]
        assert "Version 2" in prefect.artifacts(retrained["id"])["promotion"]
        logs = prefect.find("logs", logs={"flow_run_id": {"any_": [retrained["id"]]}})
        assert "slideops" in {line["name"] for line in logs}

        change_row(trained.lab / "labels.csv", "s3", slide_id="lost")
        for flow in crons:
            prefect.run_now(flow.replace("score", "score-inbox"))
        schedule.wait_until(lambda: webhook and len(prefect.runs("score-inbox", "COMPLETED")) > 1, every=2)
        assert (webhook[0]["flow"], prefect.state(webhook[0]["run_id"])) == ("retrain", "FAILED")
        assert "lost" in prefect.artifacts(webhook[0]["run_id"])["validation"]
        assert "lost" not in str(webhook)
        assert "Version 2 " in str(logs)
        of_the_run = {"flow_run_id": {"any_": [webhook[0]["run_id"]]}}
        steps = {
            own["name"].partition("-")[0]: own["state_type"] for own in prefect.find("task_runs", task_runs=of_the_run)
        }
        assert steps["validate"] == "FAILED"
        assert (
            max(len(line) for own in prefect.find("logs", logs=of_the_run) for line in own["message"].splitlines())
            < 600
        )

        ended = [r for flow in ("retrain", "score-inbox") for r in prefect.runs(flow, "COMPLETED", "FAILED")]
        spans = sorted((r["start_time"], r["end_time"]) for r in ended)
        assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
        prefect.run_now("retrain")
        schedule.wait_until(lambda: prefect.runs("retrain", "PENDING", "RUNNING"))
        schedule.process.send_signal(signal.SIGTERM)
        assert schedule.finish() == 0
    assert not listening(port)

    newest = run_json("models", "--study", study)[0]
    assert (newest["version"], len(newest["decisions"])) == (2, 1)
    (batch,) = (study / "results").iterdir()
    assert [row["slide_id"] for row in read_csv(batch / "predictions.csv")] == [f"s{n}" for n in range(100, 106)]
    assert {file: file.stat().st_ctime_ns for file in [inbox, *inbox.iterdir()]} == before
    told = schedule.output + (study / ".slideops/slideops.log").read_text()
    assert "hook-secret" not in told
    assert password not in told


@pytest.mark.long
def test_on_a_named_server_the_inbox_waits_for_a_champion_and_stopping_pauses(
    study, prefect_server, shared_prefect, tmp_path
):
    configure(study, schedule={"score": YEARLY, "inbox": "inbox", "settle_seconds": 0})
    prefect = Prefect(prefect_server.url, prefect_server.password)
    with slideops(tmp_path, "schedule", "--study", study) as schedule:
        schedule.wait_until(lambda: "id" in prefect.deployment("score-inbox"))
        run_id = prefect.run_now("score-inbox")
        schedule.wait_until(lambda: "score-inbox run " in schedule.output)
        schedule.press_ctrl_c()
        assert schedule.finish() == 0
    assert prefect.state(run_id) == "COMPLETED"
    assert "no champion yet" in str(prefect.find("logs", logs={"flow_run_id": {"any_": [run_id]}}))
    assert not (study / "results").exists()
    assert prefect.deployment("score-inbox")["paused"]
    assert prefect.runs("score-inbox", "SCHEDULED") == []


@pytest.mark.slow
def test_runs_and_deployments_follow_what_people_do_in_prefect(quick, prefect_server, tmp_path):
    study, prefect = quick.study, Prefect(prefect_server.url, prefect_server.password)
    endless = {"default": {"params": {"steps": 10**9}, "search": []}}
    crons = {"retrain": YEARLY, "score": YEARLY, "inbox": str(quick.lab / "features"), "settle_seconds": 0}
    configure(study, name="paged", recipes=endless, schedule=crons)
    registry = Registry(Study.open(study))

    def searches():
        return [run.info.status for run in registry.client.search_runs([registry.experiment])]

    def deployment(flow="retrain"):
        return prefect.deployment(flow, "paged")

    def move(run_id, state):
        prefect.http.post(f"/flow_runs/{run_id}/set_state", json={"state": {"type": state}}).raise_for_status()

    with slideops(tmp_path, "schedule", "--study", study) as schedule:
        schedule.wait_until(lambda: "id" in deployment() and "id" in deployment("score-inbox"))
        run_id = prefect.http.post(f"/deployments/{deployment()['id']}/create_flow_run", json={}).json()["id"]
        schedule.wait_until(lambda: searches() == ["RUNNING"], every=1)
        move(run_id, "PAUSED")
        schedule.wait_until(lambda: searches() == ["KILLED"], every=1)
        assert prefect.state(run_id) == "PAUSED"
        prefect.http.post(f"/flow_runs/{run_id}/resume").raise_for_status()
        schedule.wait_until(lambda: searches() == ["RUNNING", "KILLED"], every=1)
        prefect.http.delete(f"/flow_runs/{run_id}").raise_for_status()
        schedule.wait_until(lambda: searches() == ["KILLED", "KILLED"], every=1)
        prefect.http.post(f"/deployments/{deployment()['id']}/pause_deployment").raise_for_status()
        schedule.press_ctrl_c()
        assert schedule.finish() == 0

    configure(study, schedule={"retrain": YEARLY})
    with slideops(tmp_path, "schedule", "--study", study) as schedule:
        schedule.wait_until(lambda: "id" not in deployment("score-inbox"))
        assert (deployment()["paused"], "stays so" in schedule.output) == (True, True)


@pytest.fixture
def study(tmp_path):
    study = make_study(tmp_path / "study", add_slides(tmp_path / "lab", range(2)))
    shutil.copytree(tmp_path / "lab/slides", study / "inbox")
    return study


@pytest.mark.parametrize(
    ("schedule", "advice"),
    [
        ({}, "Nothing is scheduled"),
        ({"retrain": "every night"}, "schedule.retrain"),
        ({"retrain": "0 0 31 2 *"}, "ever fires"),
        ({"retrain": YEARLY, "timezone": "Paris"}, "Europe/Paris"),
        ({"score": YEARLY}, "schedule.inbox"),
        ({"score": YEARLY, "inbox": "nowhere"}, "is not a folder"),
        ({"score": YEARLY, "inbox": "inbox", "results": "inbox/out"}, "schedule.results"),
    ],
)
def test_a_wrong_schedule_is_refused_with_advice(study, schedule, advice):
    configure(study, schedule=schedule)
    with pytest.raises(SlideopsError, match=advice):
        timetable(Study.open(study))


def _pass(study, champion="1", failing=(), killed=False, **schedule):
    """One run's batches, as their folder, model version and slides."""
    configure(study, schedule={"inbox": "inbox", "settle_seconds": 0} | schedule)
    inbox, seen = Inbox(Study.open(study)), []
    for batch in inbox.batches(champion):
        seen.append((batch.folder, batch.version, [slide.slide_id for slide in batch.slides.values()]))
        if not killed:
            inbox.close(batch, [key for key, slide in batch.slides.items() if slide.slide_id in failing])
    return seen


def test_a_slide_is_new_only_if_its_name_or_content_is(study):
    assert _pass(study, settle_seconds=3600) == []
    assert _pass(study)[0][2] == ["s0", "s1"]
    (study / "inbox/done").mkdir()
    (study / "inbox/s0.svs").rename(study / "inbox/done/s0.svs")
    (study / "inbox/s1.svs").touch()
    assert _pass(study, champion="2") == []
    shutil.copy(study / "inbox/done/s0.svs", study / "inbox/s1.svs")
    assert _pass(study)[0][2] == ["s1"]


def test_a_killed_batch_is_finished_in_its_folder_with_its_model(study):
    (killed,) = _pass(study, killed=True)
    shutil.copy(study / "inbox/s0.svs", study / "inbox/late.svs")
    resumed, new = _pass(study, champion="2")
    assert resumed == killed
    assert new[0] != killed[0]
    assert new[1:] == ("2", ["late"])


def test_a_bad_slide_is_tried_three_times_and_again_when_the_scale_is_given(study):
    tried = [[slides for _, _, slides in _pass(study, failing=["s1"])] for _ in range(4)]
    assert tried == [[["s0", "s1"]], [["s1"]], [["s1"]], []]
    assert _pass(study, mpp=0.5)[0][2] == ["s1"]
