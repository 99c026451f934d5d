# For `promtool test rules`. Each test names all the alerts that fire.
rule_files:
  - ../../contrib/monitoring/alerts.yml
evaluation_interval: 1m

tests:
  - name: a healthy site raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="slurm-tee"}', values: 1x130}
      - {series: 'up{job="other"}', values: 0+0x130}
      - {series: 'stee_task_failures_total{task="t"}', values: 0+0x115 1x15}
      - {series: 'stee_spool_contact_timestamp_seconds{job="slurm-tee",node="n"}', values: 0+60x130}
      - {series: 'stee_spool_backlog_observations{node="n"}', values: 5x130}
      - {series: 'stee_spool_limit_observations{node="n"}', values: 100x130}
      - {series: 'stee_spool_dropped_observations_total{node="long-ago"}', values: 7x130}
      - {series: 'stee_spool_dropped_observations_total{node="new"}', values: _x110 0+0x20}
      - {series: 'stee_spool_corrupt_files{node="n"}', values: 0+0x130}
      - {series: 'stee_jobs_total{protection="sev",emulated="false",outcome="refused"}', values: 0+0x110 1x20}
      - {series: 'stee_jobs_total{protection="sev",emulated="false",outcome="failed"}', values: 0+9x130}
      - {series: 'stee_jobs_total{protection="sev",emulated="true",outcome="failed"}', values: 0+0x130}
      - {series: 'stee_guest_boot_seconds_bucket{emulated="false",le="10"}', values: 0+1x130}
      - {series: 'stee_guest_boot_seconds_bucket{emulated="false",le="+Inf"}', values: 0+1x130}
      - {series: 'stee_numa_imbalance_ratio_bucket{emulated="false",le="0.02"}', values: 0+1x130}
      - {series: 'stee_numa_imbalance_ratio_bucket{emulated="false",le="+Inf"}', values: 0+1x130}
      - {series: 'stee_key_slots{node="n"}', values: 15x130}
      - {series: 'stee_key_slots_used{node="n"}', values: 14x130}
      - {series: 'stee_epc_faults_total{emulated="false",source="minor_faults"}', values: 0+9000000x130}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2h, exp_samples: []}

  - name: each fault raises its own alert
    interval: 1m
    input_series:
      - {series: 'up{job="slurm-tee"}', values: 0+0x130}
      - {series: 'stee_task_failures_total{task="t"}', values: 0+1x130}
      - {series: 'up{job="slurm-tee",instance="b"}', values: 1x130}
      - {series: 'stee_spool_contact_timestamp_seconds{job="slurm-tee",instance="b",node="n"}', values: 0+0x130}
      - {series: 'stee_spool_contact_timestamp_seconds{job="slurm-tee",instance="b",node="forgotten"}', values: 0+60x60}
      - {series: 'stee_spool_contact_timestamp_seconds{job="slurm-tee",node="cut-off-by-the-outage"}', values: 0+60x60}
      - {series: 'stee_spool_backlog_observations{node="n"}', values: 60x130}
      - {series: 'stee_spool_limit_observations{node="n"}', values: 100x130}
      - {series: 'stee_spool_dropped_observations_total{node="after-outage"}', values: 2x10 _x100 9x20}
      - {series: 'stee_spool_dropped_observations_total{node="first-seen"}', values: _x110 9x20}
      - {series: 'stee_spool_corrupt_files{node="n"}', values: 1x130}
      - {series: 'stee_jobs_total{protection="sev",emulated="false",outcome="refused"}', values: 0+1x130}
      - {series: 'stee_jobs_total{protection="sgx",emulated="true",outcome="completed"}', values: 0+0x110 1x20}
      - {series: 'stee_guest_boot_seconds_bucket{emulated="false",le="60"}', values: 0+0x130}
      - {series: 'stee_guest_boot_seconds_bucket{emulated="false",le="120"}', values: 0+1x130}
      - {series: 'stee_guest_boot_seconds_bucket{emulated="false",le="+Inf"}', values: 0+1x130}
      - {series: 'stee_numa_imbalance_ratio_bucket{emulated="false",le="0.1"}', values: 0+0x130}
      - {series: 'stee_numa_imbalance_ratio_bucket{emulated="false",le="3.0"}', values: 0+1x130}
      - {series: 'stee_numa_imbalance_ratio_bucket{emulated="false",le="+Inf"}', values: 0+1x130}
      - {series: 'stee_key_slots{node="n"}', values: 15x130}
      - {series: 'stee_key_slots_used{node="n"}', values: 15x130}
      - {series: 'stee_epc_faults_total{emulated="false",source="kprobe"}', values: 0+9000000x130}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="SteeServiceDown"}', value: 1}
          - {labels: '{alertname="SteeTaskFailing"}', value: 1}
          - {labels: '{alertname="SteeNodeSilent"}', value: 2}
          - {labels: '{alertname="SteeSpoolFilling"}', value: 1}
          - {labels: '{alertname="SteeObservationsDropped"}', value: 2}
          - {labels: '{alertname="SteeSpoolFilesCorrupt"}', value: 1}
          - {labels: '{alertname="SteeNodesRefusingJobs"}', value: 1}
          - {labels: '{alertname="SteeEmulationInUse"}', value: 1}
          - {labels: '{alertname="SteeGuestsBootSlowly"}', value: 1}
          - {labels: '{alertname="SteeNumaImbalance"}', value: 1}
          - {labels: '{alertname="SteeKeySlotsExhausted"}', value: 1}
          - {labels: '{alertname="SteeEpcThrashing"}', value: 1}
