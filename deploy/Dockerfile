FROM python:3.11-slim AS base
RUN useradd --uid 10001 --create-home cstd && install --directory --owner cstd /data
COPY . /source

FROM base AS retrieval
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[retrieval]"
USER 10001
ENV CSTD_HOST=0.0.0.0 CSTD_PORT=8001 CSTD_DATA_DIR=/data
CMD ["python", "-m", "cstd_retrieval"]

FROM base AS bridge
RUN pip install --no-cache-dir -c /source/constraints.txt /source
USER 10001
ENV CSTD_BRIDGE_STATE=/data/bridge.sqlite
CMD ["cstd", "bridge"]

# PyPI's torch for Linux includes CUDA, so this one image serves CPU and GPU.
FROM base AS denoising
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[denoising]"
USER 10001
ENV CSTD_HOST=0.0.0.0 CSTD_PORT=8000 HF_HOME=/data
CMD ["python", "-m", "cstd_denoising"]
