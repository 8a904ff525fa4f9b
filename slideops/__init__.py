"""slideops turns a lab's slides and diagnoses into a classifier that retrains itself. Start at `slideops.api`."""

from .utils.privacy import bypass_proxy_on_loopback, silence_telemetry

silence_telemetry()
bypass_proxy_on_loopback()
