name: cstd

x-key: &key
  CSTD_API_KEY: ${CSTD_API_KEY:?run `make .env` first}

x-service: &service
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

# Docker hands the host's proxy settings to containers. No health check may follow them.
x-ready: &ready
  test:
    - CMD-SHELL
    - no_proxy='*' python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:$$CSTD_PORT/readyz')"
  interval: 10s
  start_period: 5m

services:
  denoising:
    <<: *service
    build: {context: ., dockerfile: deploy/Dockerfile, target: denoising}
    env_file: [{path: .env, required: false}]
    environment:
      <<: *key
      CSTD_RETRIEVAL_URL: http://retrieval:8001
      CSTD_REDIS_URL: redis://redis:6379
    ports: ["127.0.0.1:8000:8000"]
    volumes: [pretrained:/data]
    healthcheck: *ready
    depends_on: [retrieval, redis]
    stop_grace_period: 10m  # A long series in flight is finished.

  retrieval:
    <<: *service
    build: {context: ., dockerfile: deploy/Dockerfile, target: retrieval}
    environment: *key
    volumes: [library:/data]
    healthcheck: *ready

  redis:
    <<: *service
    image: redis:7-alpine
    user: redis
    command: [redis-server, --maxmemory, 256mb, --maxmemory-policy, allkeys-lru, --save, ""]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 10s}

  orthanc:
    <<: *service
    profiles: [dicom]
    build: deploy/orthanc
    env_file: [{path: .env, required: false}]
    environment: *key
    ports: ["${CSTD_DICOM_ADDRESS:-127.0.0.1}:4242:4242"]
    volumes: [orthanc:/data]
    healthcheck:
      test:
        - CMD-SHELL
        - no_proxy='*' curl --fail --silent --user "cstd:$$CSTD_API_KEY" http://127.0.0.1:8042/system
      interval: 10s

  bridge:
    <<: *service
    profiles: [dicom]
    build: {context: ., dockerfile: deploy/Dockerfile, target: bridge}
    environment:
      <<: *key
      CSTD_URL: http://denoising:8000
      CSTD_ORTHANC_URL: http://cstd@orthanc:8042
      CSTD_ORTHANC_PASSWORD: ${CSTD_API_KEY}
      CSTD_BRIDGE_PORT: 8002
      CSTD_BRIDGE_RULES: /rules.toml
      CSTD_BRIDGE_FORWARD: ${CSTD_FORWARD_HOST:+pacs}
    volumes: [bridge:/data, ./deploy/rules.toml:/rules.toml:ro]
    healthcheck:
      test:
        - CMD-SHELL
        - no_proxy='*' python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:8002/healthz')"
      interval: 10s
    depends_on: [denoising, orthanc]

volumes:
  library:
  pretrained:
  orthanc:
  bridge:
