# TRANSCRIPTS=~/.claude/projects AGENT_UID=$(id -u) docker compose -f deploy/docker/compose.yaml up
# This sidecar measures and escalates. It cannot see the agents' processes, so it sends no signals.
name: turnwatch

services:
  turnwatch:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    user: "${AGENT_UID:?give the uid that can read the transcripts}"
    environment:
      - TURNWATCH_WEBHOOK
      - TURNWATCH_WEBHOOK_SECRET
      - TURNWATCH_SLACK
      - TURNWATCH_TOKEN
      - TURNWATCH_POST_TOKEN  # for hooks, tasks and spans: the host is not this container's loopback
    volumes:
      - "${TRANSCRIPTS:?give the folder of transcripts}:/transcripts:ro"
      - state:/state
    ports: ["127.0.0.1:9747:9747"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 60s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.28.1
    volumes:
      - ../prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
    ports: ["127.0.0.1:9093:9093"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ../grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/datasources:/etc/grafana/provisioning/datasources:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  state:
  metrics:
