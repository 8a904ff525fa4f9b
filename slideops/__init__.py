from .privacy import silence_telemetry

silence_telemetry()
