"""Commands in the background, and what they leave behind."""

import os
import signal
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest
from labs import SLIDEOPS

PATIENCE = 900  # seconds; it bounds a hang, and measures nothing


def wait_until(condition, process=None, seconds=PATIENCE, every=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process is None or process.poll() is None, f"{process.args} ended with status {process.returncode}"
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(every)
    return result


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def can_unshare(flag):
    with suppress(OSError):
        return subprocess.run(["unshare", flag, "true"], capture_output=True, check=False).returncode == 0
    return False


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("SLIDEOPS_REQUIRE_SERVICES") == "1" else pytest.skip)(f"needs {what}")


class Command:
    """All its descendants inherit a mark, by which they are found even when orphaned."""

    def __init__(self, arguments, log, env=None):
        self.log, self.mark = log, uuid.uuid4().hex
        with log.open("w") as file:
            self.process = subprocess.Popen(
                list(map(str, arguments)),
                env=(env or os.environ) | {"TEST_MARK": self.mark, "SPT_NOENV": "1"},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                cwd=log.parent,
            )

    @property
    def output(self):
        return self.log.read_text()

    def wait_until(self, condition, every=0.2):
        try:
            return wait_until(condition, self.process, every=every)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.output}") from None

    def family(self):
        return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("TEST_MARK") == self.mark]

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def finish(self):
        """Its exit status, once it has been seen to leave no process."""
        status = self.process.wait(PATIENCE)
        with suppress(AssertionError):
            wait_until(lambda: not self.family(), seconds=30)
        assert [process.cmdline() for process in self.family()] == []
        assert "Traceback" not in self.output, self.output
        return status

    def destroy(self):
        self.process.kill()
        self.process.wait()
        while family := self.family():
            for process in family:
                with suppress(psutil.Error):
                    process.kill()


@contextmanager
def background(arguments, log, env=None):
    command = Command(arguments, log, env)
    try:
        yield command
    finally:
        command.destroy()


def slideops(folder, *arguments, env=None):
    return background([SLIDEOPS, *arguments], folder / f"{arguments[0]}-{uuid.uuid4().hex[:6]}.out", env)
