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

      - alert: RulwatchUnhealthy
        expr: rulwatch_problems > 0 and rulwatch_broker_connected == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "rulwatch is online, but cannot be relied on; see /healthz"}

      - alert: RulwatchCannotPublish
        expr: rulwatch_outbox_age_seconds > 300
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "a message has long waited for the broker; check its ACL"}
