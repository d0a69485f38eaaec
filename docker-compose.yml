# The service:                        docker compose up
# With its jobs on a Dask cluster:    COMPOSE_PROFILES=dask docker compose up
#
# Optional: PCA_API_KEY, PCA_PORT (on the host), PCA_DATA_ROOT (the folder that jobs read), DASK_WORKERS.

name: pca-service

# One build for all three, because a cluster and its client must run the same versions.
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

services:
  pca:
    <<: *container
    ports: ["127.0.0.1:${PCA_PORT:-8000}:8000"]
    networks: [default, cluster]
    volumes: ["models:/models", *data]
    environment:
      # A key, if there is one, is required despite PCA_NO_AUTH.
      PCA_API_KEY: ${PCA_API_KEY:-}
      PCA_NO_AUTH: "true"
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

networks:
  # Dask runs any code that it is sent, so only the service may reach it.
  cluster:
    internal: true

volumes:
  models:
