# Set TOOLBRIDGE_KEY, TOOLS_TOKEN and OPENAI_API_KEY, then: docker compose up

x-tool-server: &tool-server
  build: ../..
  init: true
  environment:
    TOOLBRIDGE_TOOLS_TOKEN: ${TOOLS_TOKEN:?set it to a long secret}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
    interval: 5s

services:
  bridge:
    build: ../..
    init: true
    # Longer than http.drain_timeout_s, so that requests in flight finish.
    stop_grace_period: 40s
    ports: ["127.0.0.1:8765:8765"]
    environment:
      TOOLBRIDGE_KEY: ${TOOLBRIDGE_KEY:?set it to a long secret}
      TOOLS_TOKEN: ${TOOLS_TOKEN}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
    volumes: ["./toolbridge.json:/config/toolbridge.json:ro"]
    depends_on:
      calc: { condition: service_healthy }
      notes: { condition: service_healthy }
      valkey: { condition: service_started }

  calc:
    <<: *tool-server
    command: [toolbridge-tools, calc, --host, 0.0.0.0, --http, "8000"]

  notes:
    <<: *tool-server
    command: [toolbridge-tools, files, /notes, --read-only, --host, 0.0.0.0, --http, "8000"]
    volumes: ["../files/notes:/notes:ro"]

  valkey:
    image: valkey/valkey:9
    command: [valkey-server, --appendonly, "yes"]
    volumes: ["store:/data"]

volumes:
  store:
