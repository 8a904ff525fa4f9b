# One image for slideops, Ray's nodes and the MLflow and Prefect servers, so that all their versions agree.
# From the repository's root: docker build --file infra/Dockerfile --tag slideops:local .
FROM python:3.14-slim-trixie

# git keeps the history of data versions, and KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/slideops
COPY requirements.txt ./
RUN pip install --no-cache-dir --requirement requirements.txt
COPY pyproject.toml README.md ./
COPY slideops slideops
# KubeRay needs the dashboard's agent, which is in Ray's `default` extra.
RUN pip install --no-cache-dir --constraint requirements.txt . "ray[default]"

# Unless its home holds this file, a Ray head asks the cloud's metadata address who it is.
RUN useradd --create-home --uid 1000 slideops \
    && echo '{}' > /home/slideops/ray_bootstrap_config.yaml \
    && install --directory --owner slideops /study /home/slideops/.cache /home/slideops/.prefect /tmp/ray
USER 1000
WORKDIR /study

# The servers do not import slideops, which would turn their telemetry off.
ENV DO_NOT_TRACK=1 \
    DVC_NO_ANALYTICS=1 \
    GX_ANALYTICS_ENABLED=false \
    HF_HUB_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    ORT_DISABLE_TELEMETRY=1 \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    RAY_ENABLE_UV_RUN_RUNTIME_ENV=0 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

CMD ["slideops", "--help"]
