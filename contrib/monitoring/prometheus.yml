# Merge these into the site's own configuration.
rule_files:
  - alerts.yml

scrape_configs:
  # The alerts expect this job name.
  - job_name: slurm-tee
    static_configs:
      - targets: ["127.0.0.1:6828"]
