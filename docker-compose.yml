# The service:                        docker compose up
# With its jobs on a Dask cluster:    COMPOSE_PROFILES=dask docker compose up
# Two replicas and an S3 store:       docker compose --profile replicas up replica
#
# Optional: PCA_API_KEY, PCA_READ_KEY, PCA_PORT (on the host), PCA_DATA_ROOT (the folder that jobs read), DASK_WORKERS.

name: pca-service

# One build for all, because a cluster and its client must run the same versions.
x-container: &container
  build:
    context: .
    args:
      REQUIREMENTS: requirements/extras.txt
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-cluster: &cluster
  <<: *container
  profiles: [dask]
  networks: [cluster]
  healthcheck:
    disable: true

# Workers open a job's files by the path that the service found them at.
x-data: &data ${PCA_DATA_ROOT:-./data}:/data:ro

# The store is on a network of its own, where only the replicas can try these.
x-store-keys: &store-keys
  AWS_ACCESS_KEY_ID: pca
  AWS_SECRET_ACCESS_KEY: local-store-only

x-access: &access
  # A key, if there is one, is required despite PCA_NO_AUTH.
  PCA_API_KEY: ${PCA_API_KEY:-}
  PCA_READ_KEY: ${PCA_READ_KEY:-}
  PCA_NO_AUTH: "true"

services:
  pca:
    <<: *container
    ports: ["127.0.0.1:${PCA_PORT:-8000}:8000"]
    networks: [default, cluster]
    volumes: ["models:/models", *data]
    environment:
      <<: *access
      # Naming a host keeps the Host check on. localhost always passes it.
      PCA_ALLOWED_HOSTS: pca
      PCA_DATA_ROOT: /data
      # The flag --profile cannot be seen from here, so it starts the cluster without setting this.
      PCA_DASK_SCHEDULER: ${COMPOSE_PROFILES:+tcp://scheduler:8786}
    # Requests in flight are finished first, and a large fit outlasts the default of 10 seconds.
    stop_grace_period: 2m

  scheduler:
    <<: *cluster
    command: [dask, scheduler, --no-dashboard]

  worker:
    <<: *cluster
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard]
    scale: ${DASK_WORKERS:-2}
    volumes: [*data]
    depends_on: [scheduler]

  replica:
    <<: *container
    profiles: [replicas]
    scale: 2
    # Each replica takes one port of the range.
    ports: ["127.0.0.1:8001-8002:8000"]
    networks: [default, storage]
    volumes: [*data]
    environment:
      <<: [*access, *store-keys]
      PCA_ALLOWED_HOSTS: replica
      PCA_DATA_ROOT: /data
      PCA_REGISTRY: s3://models/pca
      AWS_ENDPOINT_URL: http://store:8333
    depends_on: [store]
    stop_grace_period: 2m

  # SeaweedFS makes the bucket at the first write. The replicas are not ready until then.
  store:
    image: chrislusf/seaweedfs:4.18
    profiles: [replicas]
    command: [server, -s3, -ip=store, -ip.bind=0.0.0.0, -master.peers=none, -master.telemetry=false]
    restart: unless-stopped
    networks: [storage]
    volumes: ["objects:/data"]
    environment:
      <<: *store-keys
      WEED_MASTER_VOLUME_GROWTH_COPY_1: "1"

networks:
  # Dask runs any code that it is sent, so only the service may reach it.
  cluster:
    internal: true
  storage:
    internal: true

volumes:
  models:
  objects:
