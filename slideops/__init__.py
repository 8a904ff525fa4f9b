"""From a folder of slides and a table of diagnoses to a classifier that retrains itself. See `slideops.api`."""

from .utils.privacy import bypass_proxy_on_loopback, silence_telemetry

silence_telemetry()
bypass_proxy_on_loopback()
