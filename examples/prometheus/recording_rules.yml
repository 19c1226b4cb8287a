# Counts are added across processes first, and divided last. Slice labels pass through.
# "Recent" is the last 15 minutes of a monitor or a store, and the whole of anything else.
groups:
  - name: streamcm-counts
    rules:
      - record: streamcm:events:recent
        expr: |
          clamp_min(sum without (instance, pod) (
            increase(streamcm_events_total[15m])
            or delta(streamcm_joined_events[15m])
            or streamcm_current_events
          ), 0)
      - record: streamcm:outcomes:recent
        expr: |
          clamp_min(sum without (instance, pod) (
            increase(streamcm_outcomes_total[15m])
            or delta(streamcm_joined_outcomes[15m])
            or streamcm_current_outcomes
          ), 0)
      - record: streamcm:loss:recent
        expr: |
          clamp_min(sum without (instance, pod) (
            increase(streamcm_loss_total[15m])
            or delta(streamcm_joined_loss[15m])
            or streamcm_current_loss
          ), 0)
      - record: streamcm:rows:recent
        expr: |
          clamp_min(sum without (instance, pod) (
            increase(streamcm_rows_total[15m])
            or delta(streamcm_joined_rows[15m])
            or streamcm_current_rows
          ), 0)
      - record: streamcm:events:all
        expr: |
          sum without (instance, pod) (
            streamcm_events_total or streamcm_joined_events or streamcm_current_events
          )

      - record: streamcm:accuracy:recent
        expr: |
          sum without (result) (streamcm:events:recent{result="correct"})
          / (sum without (result) (streamcm:events:recent{result=~"correct|wrong"}) > 0)
      - record: streamcm:precision:recent
        expr: |
          sum without (outcome) (streamcm:outcomes:recent{outcome="tp"})
          / (sum without (outcome) (streamcm:outcomes:recent{outcome=~"tp|fp"}) > 0)
      - record: streamcm:recall:recent
        expr: |
          sum without (outcome) (streamcm:outcomes:recent{outcome="tp"})
          / (sum without (outcome) (streamcm:outcomes:recent{outcome=~"tp|fn"}) > 0)
      - record: streamcm:mean_loss:recent
        expr: |
          streamcm:loss:recent / ignoring (loss) group_left ()
          (sum without (result) (streamcm:events:recent{result!="unlabelled"}) > 0)
      - record: streamcm:f1:recent
        expr: |
          2 * sum without (outcome) (streamcm:outcomes:recent{outcome="tp"})
          / (
            sum without (outcome) (streamcm:outcomes:recent)
            + sum without (outcome) (streamcm:outcomes:recent{outcome="tp"})
            > 0
          )
      # Pooled classes have no F1 of their own, so a slice with any has no macro F1 here.
      - record: streamcm:macro_f1:recent
        expr: |
          avg without (class) (streamcm:f1:recent{pooled_class=""})
          unless ignoring (class, pooled_class) streamcm:f1:recent{pooled_class="true"}

      - record: job:streamcm_outcomes:recent
        expr: sum by (job, class, pooled_class, outcome) (streamcm:outcomes:recent)
      - record: job:streamcm_f1:recent
        expr: |
          2 * sum without (outcome) (job:streamcm_outcomes:recent{outcome="tp"})
          / (
            sum without (outcome) (job:streamcm_outcomes:recent)
            + sum without (outcome) (job:streamcm_outcomes:recent{outcome="tp"})
            > 0
          )
