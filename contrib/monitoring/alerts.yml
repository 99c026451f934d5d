groups:
  - name: slurm-tee
    rules:
      - alert: SteeServiceDown
        expr: up{job="slurm-tee"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: stee serve is down. Jobs still run, and their observations wait on the nodes.

      - alert: SteeTaskFailing
        expr: increase(stee_task_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The service's task {{ $labels.task }} keeps failing. See its log.

      # The service forgets its nodes when it restarts, so this looks back a day.
      - alert: SteeNodeSilent
        expr: >
          time() - max_over_time(stee_spool_contact_timestamp_seconds[1d]) > 600
          and on (job, instance) up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: stee forward on {{ $labels.node }} has been silent for ten minutes.

      - alert: SteeSpoolFilling
        expr: stee_spool_backlog_observations / stee_spool_limit_observations > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The spool on {{ $labels.node }} is over half full. See the log of stee forward.

      # A spool fills while the service is down, so the count may rise across a long gap.
      - alert: SteeObservationsDropped
        expr: >
          stee_spool_dropped_observations_total > 0
          unless stee_spool_dropped_observations_total
          <= last_over_time(stee_spool_dropped_observations_total[30d] offset 1h)
        labels: {severity: critical}
        annotations:
          summary: The spool on {{ $labels.node }} had no room, and observations were lost.

      - alert: SteeSpoolFilesCorrupt
        expr: stee_spool_corrupt_files > 0
        labels: {severity: warning}
        annotations:
          summary: Files in the spool on {{ $labels.node }} were set aside. Look in spool/corrupt.

      - alert: SteeNodesRefusingJobs
        expr: sum by (protection) (increase(stee_jobs_total{outcome="refused"}[30m])) > 3
        labels: {severity: critical}
        annotations:
          summary: Nodes fail to give {{ $labels.protection }}. The jobs' stderr says why.

      - alert: SteeEmulationInUse
        expr: sum by (protection) (increase(stee_jobs_total{emulated="true"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: Jobs that asked for {{ $labels.protection }} ran unprotected, under emulation.

      - alert: SteeGuestsBootSlowly
        expr: >
          histogram_quantile(0.9, sum by (le) (
            rate(stee_guest_boot_seconds_bucket{emulated="false"}[1h]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One guest in ten takes over a minute to boot.

      - alert: SteeNumaImbalance
        expr: >
          histogram_quantile(0.9, sum by (le) (
            rate(stee_numa_imbalance_ratio_bucket{emulated="false"}[1h]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Interleaved guests get uneven memory. Look for NUMA nodes with little free.

      - alert: SteeKeySlotsExhausted
        expr: sum(stee_key_slots_used) >= sum(stee_key_slots)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Every SEV key slot has been in use for an hour.

      - alert: SteeEpcThrashing
        expr: sum(rate(stee_epc_faults_total{emulated="false", source!="minor_faults"}[1h])) > 10000
        labels: {severity: info}
        annotations:
          summary: SGX jobs spend much time paging. SEV would suit them better.
