# Prometheus sends its samples to streamdetect, whose incidents go to Alertmanager. See docs/integrations.md.
services:
  streamdetect:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [serve, --config, /etc/streamdetect.toml]
    environment:
      STREAMDETECT_TOKEN: ${STREAMDETECT_TOKEN:?set it to a secret of your own}
      STREAMDETECT_INGEST_TOKEN: ${STREAMDETECT_INGEST_TOKEN:?set it to another secret, for Prometheus}
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - ./streamdetect.toml:/etc/streamdetect.toml:ro
      - data:/data
      - kernels:/cache
    restart: unless-stopped
    stop_grace_period: 1m

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
    secrets: [ingest_token]
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    restart: unless-stopped

secrets:
  ingest_token:
    environment: STREAMDETECT_INGEST_TOKEN

volumes:
  data:
  kernels:
  prometheus:
  alertmanager:
