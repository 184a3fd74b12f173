FROM node:24-trixie-slim AS node

FROM python:3.13-slim-trixie

# Node, uv and git are for the servers that a config starts with `npx` and `uvx`.
COPY --from=node /usr/local/bin/node /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx \
    && apt-get update && apt-get install -y --no-install-recommends git libatomic1 \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/source
RUN pip install --no-cache-dir --constraint /opt/source/requirements-dev.txt "/opt/source[brotli,convert,redis,postgres,otel]" uv

# /state is the one folder that is written to: the store, logins, and the caches of the ranker, npm and uv.
# The models lie outside it, so that a volume there does not hide them.
RUN useradd --uid 10001 --home-dir /state toolbridge && install -d -o toolbridge /state /opt/models
USER 10001
ENV HOME=/state HF_HOME=/opt/models
RUN python -m toolbridge.selection
VOLUME /state
# A toolbridge.json or toolbridge.toml that is mounted here is the config.
WORKDIR /config

EXPOSE 8765
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8765); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
CMD ["toolbridge", "serve", "--host", "0.0.0.0"]
