# One image for the head, the loaders and the trainers. From the repository's root:
#
#   docker build -f cluster/Dockerfile -t raydali .
#
# For loaders on GPUs, add --build-arg EXTRAS=train,cu12 (or cu13).

FROM python:3.12-slim-bookworm AS wheel
RUN apt-get update && apt-get install -y --no-install-recommends g++ libjpeg62-turbo-dev
WORKDIR /source
COPY pyproject.toml CMakeLists.txt README.md ./
COPY raydali raydali
COPY actors actors
RUN pip wheel --no-deps --wheel-dir /wheels .

FROM python:3.12-slim-bookworm
ARG EXTRAS=train
# Ray's cluster launcher needs rsync, and KubeRay's health checks wget.
RUN apt-get update && apt-get install -y --no-install-recommends libjpeg62-turbo rsync wget \
    && rm -rf /var/lib/apt/lists/*
COPY --from=wheel /wheels /wheels
RUN pip install --no-cache-dir "$(echo /wheels/*.whl)[${EXTRAS}]" "ray[default]==2.61.*"
# nvJPEG reaches the hardware decoder through the driver's video library.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video RAY_USAGE_STATS_ENABLED=0
COPY examples /examples
