# The server alone, without torch. The model is mounted, so one image serves any: see docs/guides/serving.md.
FROM python:3.11-slim AS build
WORKDIR /build
RUN python -m venv /opt/ccbm
ENV PATH=/opt/ccbm/bin:$PATH
COPY requirements-serve.txt ./
RUN pip install --no-cache-dir -r requirements-serve.txt
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
COPY --from=build /opt/ccbm /opt/ccbm
ENV PATH=/opt/ccbm/bin:$PATH
# A number, so that Kubernetes can tell that it is not root. It owns no file of the image.
USER 10001:10001
EXPOSE 8000
# http.client heeds no proxy settings. /health, unlike /ready, stays 200 while the server is merely busy.
HEALTHCHECK --interval=30s --timeout=10s --start-period=120s \
    CMD ["python", "-c", "import http.client, sys; c = http.client.HTTPConnection('127.0.0.1', 8000, timeout=8); c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)"]
# It starts only with a key in CCBM_API_KEY, or with --no-key after the image's name.
ENTRYPOINT ["ccbm", "serve", "/model", "--host", "0.0.0.0", "--port", "8000"]
