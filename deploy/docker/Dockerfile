# From the project's root: docker build -f deploy/docker/Dockerfile -t turnwatch .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY policies policies
COPY monitor monitor
RUN python -m venv /opt/turnwatch \
    && /opt/turnwatch/bin/pip install --no-cache-dir --constraint constraints.txt ".[fleet]"

FROM python:3.11-slim
COPY --from=build /opt/turnwatch /opt/turnwatch
RUN install --directory --owner 10001 --mode 1777 /state
ENV PATH=/opt/turnwatch/bin:$PATH \
    TURNWATCH_STATE=/state/turnwatch \
    TURNWATCH_LISTEN=0.0.0.0:9747
USER 10001
EXPOSE 9747 9748
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9747/healthz')"]
ENTRYPOINT ["turnwatch"]
CMD ["watch", "/transcripts"]
