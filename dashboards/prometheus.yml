# The agent listens on loopback unless agent.listen says otherwise.
scrape_configs:
  - job_name: cgflex
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9753"]

rule_files:
  - alerts.yml
