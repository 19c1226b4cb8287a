# Whether the model got worse is streamcm's own test, from [[alerts]]: it allows for chance and
# for the number of slices, which a fixed limit in PromQL cannot. The rest watch the pipeline.
groups:
  - name: streamcm-alerts
    rules:
      - alert: StreamcmIncident
        # The look back bridges a restart, so that one incident pages once.
        expr: max without (instance, pod) (max_over_time(streamcm_alert_firing[2m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }}: {{ $labels.alert }}"
      - alert: StreamcmFallingBehind
        expr: |
          sum by (job) (streamcm_consumer_lag_messages)
          > 60 * sum by (job) (rate(streamcm_consumer_messages_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is more than a minute of reading behind"
      - alert: StreamcmWaiting
        expr: streamcm_consumer_waiting == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} waits for a server; its /health says which"
      - alert: StreamcmBadRows
        expr: |
          sum by (job) (streamcm:rows:recent{outcome="bad_row"})
          > 0.01 * sum by (job) (streamcm:rows:recent)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the rows of {{ $labels.job }} cannot be read"
      - alert: StreamcmNoCounts
        expr: |
          max by (job) (present_over_time(streamcm_readable[1d]))
          unless max by (job) (streamcm_readable) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No process of {{ $labels.job }} exports its counts"
      - alert: StreamcmCountedTwice
        expr: count by (job, store) (streamcm_store_info) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Several targets of {{ $labels.job }} export one store; scrape only one"
