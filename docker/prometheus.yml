global:
  scrape_interval: 15s

scrape_configs:
  - job_name: prometheus
    static_configs:
      - targets: [localhost:9090]

remote_write:
  - url: http://streamdetect:8000/v1/streams/prometheus/write
    authorization:
      credentials_file: /run/secrets/ingest_token
    write_relabel_configs:
      - source_labels: [__name__]
        regex: up|process_.*
        action: keep
