ARG BASE=python:3.13.11-slim

FROM ${BASE} AS build
# requirements/extras.txt adds Dask, S3 and .h5ad files.
ARG REQUIREMENTS=requirements/run.txt
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY ${REQUIREMENTS} requirements.txt
RUN python3 -m venv /opt/venv && pip install --no-deps --only-binary :all: -r requirements.txt
COPY pyproject.toml README.md ./
COPY core core
COPY service service
RUN pip install --no-deps . && pip check && pip uninstall --yes pip

FROM ${BASE}
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group pca && install -d -o pca -g pca -m 700 /models
COPY --from=build /opt/venv /opt/venv
# Matplotlib needs a folder to write to, whichever user runs the image.
ENV PATH=/opt/venv/bin:$PATH MPLCONFIGDIR=/tmp/matplotlib
# On this address the service refuses to start without PCA_API_KEY or PCA_NO_AUTH.
ENV PCA_HOST=0.0.0.0 PCA_PORT=8000 PCA_REGISTRY=/models
USER 10001:10001
VOLUME /models
EXPOSE 8000
# Docker may pass in a proxy, which this request must not use.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD no_proxy='*' python -c "from urllib.request import urlopen; urlopen('http://127.0.0.1:$PCA_PORT/health')"
CMD ["pca-service", "serve"]
