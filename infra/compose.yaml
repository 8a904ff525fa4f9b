# Every service on one machine. docs/clusters.md says how to fill infra/.env: no secret has a default.
name: slideops

x-slideops: &slideops
  image: slideops:local
  pull_policy: never # it is built here, and a registry's image of that name would be a stranger's
  init: true
  restart: unless-stopped

x-s3: &s3
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set it in infra/.env}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it in infra/.env}

x-ray: &ray
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in infra/.env}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 5s
      retries: 30

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port asks for keys, so the others stay on the container's loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *s3
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]

  bucket:
    <<: *slideops
    build: {context: .., dockerfile: infra/Dockerfile}
    restart: on-failure
    command:
      - python
      - -c
      - import boto3; s3 = boto3.client("s3"); s3.list_buckets()["Buckets"] or s3.create_bucket(Bucket="slideops")
    environment: {<<: *s3, AWS_MAX_ATTEMPTS: "10"}
    depends_on: [s3]

  mlflow:
    <<: *slideops
    command: >-
      mlflow server --host 0.0.0.0 --workers 1 --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
      --backend-store-uri postgresql+psycopg2://mlflow@postgres/mlflow
      --no-serve-artifacts --default-artifact-root s3://slideops/artifacts
    environment:
      <<: *s3
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:5000/health"]
      interval: 5s
      retries: 60

  prefect:
    <<: *slideops
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_API_AUTH_STRING: slideops:${PREFECT_PASSWORD:?set it in infra/.env}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_UI_STATIC_DIRECTORY: /home/slideops/.prefect/ui
    ports: ["127.0.0.1:4200:4200"]
    volumes: [prefect:/home/slideops/.prefect]
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:4200/api/health"]
      interval: 5s
      retries: 60

  ray-head:
    <<: *slideops
    command: ray start --head --block --num-cpus 0 --include-dashboard false --object-store-memory 1000000000
    environment: {<<: [*s3, *ray]}
    shm_size: 2gb
    ipc: shareable
    volumes: [ray:/tmp/ray]
    healthcheck:
      test: [CMD, ray, health-check, --address, "127.0.0.1:6379"]
      interval: 10s
      retries: 30

  # For a GPU, add `gpus: all`.
  ray-worker:
    <<: *slideops
    command: ray start --address ray-head:6379 --block --object-store-memory 1000000000
    environment: {<<: [*s3, *ray]}
    shm_size: 2gb
    depends_on:
      ray-head: {condition: service_healthy}

  # A Ray driver must be on a node, so it shares the head's network, memory and sockets.
  schedule:
    <<: *slideops
    profiles: [schedule]
    command: slideops schedule
    network_mode: service:ray-head
    ipc: service:ray-head
    pid: service:ray-head
    environment:
      <<: [*s3, *ray]
      MLFLOW_TRACKING_URI: http://mlflow:5000
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: slideops:${PREFECT_PASSWORD:?set it in infra/.env}
      RAY_ADDRESS: 127.0.0.1:6379
      SLIDEOPS_WEBHOOK: ${SLIDEOPS_WEBHOOK:-}
    volumes:
      - ${STUDY:?set it in infra/.env}:/study
      - ${LAB:?set it in infra/.env}:${LAB}:ro # at the path that study.yaml records
      - ray:/tmp/ray
      - weights:/home/slideops/.cache
    depends_on:
      mlflow: {condition: service_healthy}
      prefect: {condition: service_healthy}
      ray-worker: {condition: service_started}

volumes: {postgres: {}, s3: {}, prefect: {}, ray: {}, weights: {}}
