# One image for the head and the workers. From the repository's root:
#   docker build -f cluster/Dockerfile -t REGISTRY/avgrid .
# PyTorch's wheels carry their own CUDA libraries, so the host needs only the NVIDIA driver: 580 or later,
# for the CUDA 13 that constraints.txt pins.
FROM python:3.11-slim-bookworm

# gcc is for Triton's kernels, rsync and ssh for `ray up`, and wget for KubeRay's health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY avgrid /src/avgrid

# vLLM fixes its own version of PyTorch, so `--build-arg EXTRAS=vllm` keeps only Ray's pin.
# The autoscaler on a head from `ray up` needs the clouds' clients.
ARG EXTRAS=""
RUN if [ -n "$EXTRAS" ]; then grep '^ray==' /src/constraints.txt; else cat /src/constraints.txt; fi > /tmp/pins \
    && pip install --no-cache-dir --constraint /tmp/pins \
        "/src${EXTRAS:+[$EXTRAS]}" boto3 cryptography google-api-python-client

# `ray up` mounts its token in the .ray of this HOME. Left to Docker, that folder would be root's.
RUN useradd --create-home --uid 1000 ray && install --directory --owner ray --group ray /home/ray/.ray
USER 1000
WORKDIR /home/ray
# `ray up` shows a container only the GPUs that its image asks for. GKE mounts its driver in /usr/local/nvidia.
ENV HOME=/home/ray \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin \
    HF_HUB_DISABLE_TELEMETRY=1 \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0
CMD ["avgrid", "--help"]
