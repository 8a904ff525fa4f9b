import os
import subprocess
import sys

from labs import add_slides, make_study, run, run_json
from running import free_ports

MACHINE = ["gpu", "slide libraries", "weights", "disk", "git"]


def test_outside_a_study_it_checks_the_machine_and_writes_nothing(tmp_path):
    (here := tmp_path / "here").mkdir()
    checks = run_json("doctor", cwd=here, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "empty")})
    statuses = {check["name"]: check["status"] for check in checks}
    assert list(statuses) == MACHINE
    assert (statuses["slide libraries"], statuses["weights"], statuses["git"]) == ("ok", "warning", "ok")
    assert all(bool(check["remedy"]) == (check["status"] != "ok") for check in checks)
    assert list(here.iterdir()) == []


def test_each_service_that_is_down_is_named_with_a_remedy_and_no_secret(tmp_path):
    down = f"127.0.0.1:{free_ports(1)[0]}"
    services = {"prefect": f"http://{down}/api", "ray": down, "storage": "s3://lab/x", "dvc_remote": "../remote"}
    lab = add_slides(tmp_path / "lab", range(2))
    study = make_study(tmp_path / "study", lab, services=services, schedule={"retrain": "nightly"})
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": f"postgresql://lab:hunter2@{down}/mlflow",
        "AWS_ENDPOINT_URL": f"http://{down}",
        "AWS_ACCESS_KEY_ID": "lab",
        "AWS_SECRET_ACCESS_KEY": "hunter2",
    }
    checks = run_json("doctor", "--study", study, status=1, env=environment)
    failed = {check["name"] for check in checks if check["status"] == "failed" and check["remedy"]}
    assert failed == {"schedule", "mlflow", "prefect", "ray", "storage"}
    assert "hunter2" not in str(checks) + (study / ".slideops/slideops.log").read_text()


def test_a_broken_study_file_is_one_finding_among_the_rest(tmp_path):
    (tmp_path / "study.yaml").write_text("nmae: x")
    lines = run("doctor", "--study", tmp_path, status=1).stdout
    assert "failed  study" in lines
    assert all(f"{name}: " in lines for name in MACHINE)


def test_a_ctrl_c_that_arrives_within_a_finaliser_still_stops_a_command(tmp_path):
    code = """
import signal, time
from slideops import api
from slideops.cli.main import main
class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def doctor(study):
    Finalised()
    time.sleep(60)
api.doctor = doctor
main()
"""
    ended = subprocess.run([sys.executable, "-c", code, "doctor"], cwd=tmp_path, capture_output=True, check=False)
    assert (ended.returncode, b"Finished work is kept" in ended.stderr) == (130, True)
