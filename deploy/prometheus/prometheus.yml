global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules/*.yml]

scrape_configs:
  - job_name: godel
    authorization: {credentials_file: /run/metrics/key}
    static_configs:
      - targets: ["godel-1:7420", "godel-2:7420"]
