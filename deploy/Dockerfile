# From the root of a clone:
#   docker build -f deploy/Dockerfile --target cpu -t oarlock:cpu .
#   docker build -f deploy/Dockerfile --target cuda -t oarlock:cuda .

# Clients that submit Python code need the same minor version.
ARG PYTHON=3.12

FROM python:${PYTHON}-slim-bookworm AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /dist /source && cp /source/constraints*.txt /dist

FROM python:${PYTHON}-slim-bookworm AS base
# With that file, and a report URL that is no URL, a Ray head contacts no outside address.
RUN useradd --uid 10001 --create-home oarlock \
    && install -d -o oarlock -g oarlock /var/lib/oarlock \
    && echo '{}' > /home/oarlock/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off PYTHONUNBUFFERED=1
COPY deploy/probe.py /usr/local/bin/oarlock-probe
WORKDIR /home/oarlock
EXPOSE 7270 7271
CMD ["oarlock", "serve", "--state", "/var/lib/oarlock/state"]

# The extra brings CUDA's libraries as wheels, and NVIDIA's container runtime brings the driver.
FROM base AS cuda
ARG CUDA=12
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-cache-dir --constraint /dist/constraints-cuda${CUDA}.txt "$(echo /dist/*.whl)[cuda${CUDA}]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001

FROM base AS cpu
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-cache-dir --constraint /dist/constraints.txt /dist/*.whl
USER 10001
