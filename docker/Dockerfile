# Build from the repository's root: docker build -f docker/Dockerfile -t streamdetect .
FROM python:3.11-slim AS build
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY streamdetect /source/streamdetect
RUN python -m venv /opt/streamdetect
RUN /opt/streamdetect/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[mqtt]'

FROM python:3.11-slim
COPY --from=build /opt/streamdetect /opt/streamdetect
RUN useradd --system --uid 10001 streamdetect && install -d -o streamdetect -m 700 /data /cache
USER 10001
# Compiled kernels suit one kind of CPU, so they are made at the first start and kept in /cache.
ENV PATH=/opt/streamdetect/bin:$PATH \
    NUMBA_CACHE_DIR=/cache \
    STREAMDETECT_DATA_DIR=/data \
    STREAMDETECT_HOST=0.0.0.0 \
    STREAMDETECT_PORT=8000
VOLUME ["/data", "/cache"]
EXPOSE 8000
# The port is read as the server reads it, since a link to a service of our name can put an address in its variable.
HEALTHCHECK --start-period=3m CMD ["python", "-c", "import http.client as h; from streamdetect.settings.server import ServerSettings as S; c = h.HTTPConnection('127.0.0.1', int(S.variables().get('port', 8000))); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["streamdetect"]
CMD ["serve"]
