# One image for each service. From the repository's root:
#   docker build --file deploy/Dockerfile --target scheduler --tag shoal/scheduler:0.1.0 .

FROM python:3.12-slim AS wheel
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
RUN pip install --no-cache-dir --constraint constraints.txt uv
COPY deploy/install-service.sh deploy/
COPY libs libs/
COPY schemas schemas/
COPY services services/
RUN uv build --wheel --out-dir dist

FROM python:3.12-slim AS runtime
# tini passes signals on, and reaps what handlers leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --home-dir /data --create-home shoal
ENV PATH=/opt/shoal/bin:$PATH SHOAL_DATA=/data SHOAL_HOST=0.0.0.0 SHOAL_HEALTH_PORT=8080
USER 65532:65532
WORKDIR /data
HEALTHCHECK --interval=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["tini", "--"]

FROM wheel AS agenda-api-libraries
RUN deploy/install-service.sh agenda-api dist/*.whl /opt/shoal
FROM runtime AS agenda-api
COPY --from=agenda-api-libraries /opt/shoal /opt/shoal
EXPOSE 8700
CMD ["shoal", "serve", "agenda-api"]

FROM wheel AS scheduler-libraries
RUN deploy/install-service.sh scheduler dist/*.whl /opt/shoal
FROM runtime AS scheduler
COPY --from=scheduler-libraries /opt/shoal /opt/shoal
CMD ["shoal", "serve", "scheduler"]

FROM wheel AS pod-launcher-libraries
RUN deploy/install-service.sh pod-launcher dist/*.whl /opt/shoal
FROM runtime AS pod-launcher
COPY --from=pod-launcher-libraries /opt/shoal /opt/shoal
CMD ["shoal", "serve", "pod-launcher"]

FROM wheel AS oarfish-libraries
RUN deploy/install-service.sh oarfish dist/*.whl /opt/shoal
FROM runtime AS oarfish
COPY --from=oarfish-libraries /opt/shoal /opt/shoal
EXPOSE 8701
CMD ["shoal", "serve", "oarfish"]

FROM wheel AS hatchery-libraries
RUN deploy/install-service.sh hatchery dist/*.whl /opt/shoal
FROM runtime AS hatchery
COPY --from=hatchery-libraries /opt/shoal /opt/shoal
EXPOSE 8702
CMD ["shoal", "serve", "hatchery"]

# An example of a warm worker's image. It needs the same libraries as the hatchery.
FROM runtime AS worker
COPY --from=hatchery-libraries /opt/shoal /opt/shoal
COPY deploy/compose/worker.py /app/
WORKDIR /app
HEALTHCHECK NONE
CMD ["shoal", "worker", "worker:worker"]
