# From the root of the checkout: docker build -f deploy/Dockerfile -t IMAGE .
# The devel image, because DeepSpeed looks for nvcc and vLLM compiles kernels when it starts.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04

# Older KubeRay probes with wget, and the cluster launcher uses ssh and rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client python3-venv rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/uv \
    && /opt/uv/bin/pip install --no-cache-dir uv

ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_PYTHON=3.11 UV_NO_CACHE=1
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /opt/earwitness

# The dependencies are a layer of their own, so that an edit to the code rebuilds in seconds.
COPY pyproject.toml README.md LICENSE ./
RUN /opt/uv/bin/uv sync --no-dev --extra aws --extra vllm --no-install-project
COPY actors actors
COPY configs configs
COPY earwitness earwitness
COPY jobs jobs
COPY trainers trainers
COPY tune_spaces tune_spaces
RUN /opt/uv/bin/uv sync --no-dev --extra aws --extra vllm

# With these, Ray sends no usage report, and asks no cloud metadata address who it is.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
RUN echo '{}' > /root/ray_bootstrap_config.yaml
