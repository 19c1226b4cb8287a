# prometheus --config.file=prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording_rules.yml
  - alert_rules.yml

scrape_configs:
  # A job for each model. List all of its processes: the rules add them up.
  - job_name: my-model
    static_configs:
      - targets: ["127.0.0.1:9723"]
