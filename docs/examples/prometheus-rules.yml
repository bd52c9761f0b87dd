groups:
  - name: rulwatch
    rules:
      - alert: RulwatchDown
        expr: up{job="rulwatch"} == 0 or absent(up{job="rulwatch"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "rulwatch does not answer, so no engine alert may come"}

      - alert: RulwatchNotMonitoring
        expr: >-
          rulwatch_broker_connected == 0
          or rulwatch_store_writable == 0
          or time() - rulwatch_heartbeat_timestamp_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "rulwatch is running, but not monitoring; see /healthz"}

      - alert: RulwatchCannotPublish
        expr: min_over_time(rulwatch_outbox_depth[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "rulwatch's outbox does not empty; check the broker's ACL"}
