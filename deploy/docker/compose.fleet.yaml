# Adds a collector on PostgreSQL to compose.yaml. docs/reference/deployment.md has the command.
services:
  turnwatch:
    environment:
      TURNWATCH_COLLECTOR: http://collector:9748
      TURNWATCH_COLLECTOR_TOKEN: "${TURNWATCH_COLLECTOR_TOKEN:?give the sidecars' token}"
    depends_on: [collector]  # so that it is still there for the sidecar's last report

  collector:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    command: [collect]
    environment:
      TURNWATCH_LISTEN: 0.0.0.0:9748
      TURNWATCH_ALLOWED_HOSTS: collector
      TURNWATCH_DATABASE: "postgresql://turnwatch:${DATABASE_PASSWORD:?give a password}@postgres/turnwatch"
      # Not from TURNWATCH_TOKEN, which compose.yaml hands to the sidecar.
      TURNWATCH_TOKEN: "${OPERATOR_TOKEN:?give the operator's token}"
      TURNWATCH_COLLECTOR_TOKEN: "${TURNWATCH_COLLECTOR_TOKEN:?give the sidecars' token}"
    ports: ["127.0.0.1:9748:9748"]
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:  # the image's own asks a sidecar's port
      test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9748/healthz')"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: turnwatch
      POSTGRES_PASSWORD: "${DATABASE_PASSWORD:?give a password}"
    volumes:
      - fleet:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, turnwatch]
      interval: 2s
      retries: 30
    restart: unless-stopped

  prometheus:
    volumes:
      - ../prometheus/collector.yml:/etc/turnwatch-collector.yml:ro

networks:
  database: {internal: true}

volumes:
  fleet:
