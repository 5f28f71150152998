FROM python:3.11-slim AS base
RUN useradd --uid 10001 --create-home cstd && install --directory --owner cstd /data

# An image installs what it depends on before it sees the source, so that a change to the source
# does not install torch again. These lists stay the same when pyproject.toml changes elsewhere.
FROM base AS requirements
COPY pyproject.toml constraints.txt /requirements/
WORKDIR /requirements
RUN python -c "import pathlib, tomllib; \
project = tomllib.loads(pathlib.Path('pyproject.toml').read_text())['project']; \
[pathlib.Path(f'{extra}.txt').write_text('\n'.join(project['dependencies'] + more)) \
for extra, more in {'bridge': [], **project['optional-dependencies']}.items()]"

FROM base AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source

FROM base AS retrieval
COPY --from=requirements /requirements/constraints.txt /requirements/retrieval.txt /install/
RUN pip install --no-cache-dir -c /install/constraints.txt -r /install/retrieval.txt
COPY --from=wheel /wheel /install
RUN pip install --no-cache-dir --no-deps /install/*.whl
USER 10001
ENV CSTD_HOST=0.0.0.0 CSTD_PORT=8001 CSTD_DATA_DIR=/data
CMD ["python", "-m", "cstd_retrieval"]

FROM base AS bridge
COPY --from=requirements /requirements/constraints.txt /requirements/bridge.txt /install/
RUN pip install --no-cache-dir -c /install/constraints.txt -r /install/bridge.txt
COPY --from=wheel /wheel /install
RUN pip install --no-cache-dir --no-deps /install/*.whl
USER 10001
ENV CSTD_BRIDGE_STATE=/data/bridge.sqlite
CMD ["cstd", "bridge"]

# PyPI's torch for Linux includes CUDA, so this one image serves CPU and GPU.
FROM base AS denoising
COPY --from=requirements /requirements/constraints.txt /requirements/denoising.txt /install/
RUN pip install --no-cache-dir -c /install/constraints.txt -r /install/denoising.txt
COPY --from=wheel /wheel /install
RUN pip install --no-cache-dir --no-deps /install/*.whl
USER 10001
ENV CSTD_HOST=0.0.0.0 CSTD_PORT=8000 HF_HOME=/data
CMD ["python", "-m", "cstd_denoising"]
