groups:
  - name: samebit
    rules:
      - alert: SamebitDown
        expr: up{job="samebit"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: SamebitUnhealthy
        expr: samebit_healthy == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has been loading, restarting or stalled for ten minutes."
      - alert: SamebitModelStuck
        expr: sum without (state) (samebit_model_state{state=~"stalled|restarting"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The engine of {{ $labels.instance }} {{ $labels.model }} has been stalled or restarting for ten minutes."
      - alert: SamebitModelFailsToLoad
        expr: increase(samebit_model_load_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.model }} failed to load or wake. Its log gives the cause."
      - alert: SamebitEngineRestarted
        expr: increase(samebit_engine_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.model }} replaced its engine. Its log gives the cause."
      - alert: SamebitSelfCheckFailed
        expr: samebit_self_check{status="failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: "Equal requests may get other bits on {{ $labels.instance }}. Its log says what to report."
      - alert: SamebitRequestsFailing
        expr: increase(samebit_requests_total{finish="error"}[10m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Requests that {{ $labels.instance }} accepted are failing."
      - alert: SamebitQueueFull
        expr: rate(samebit_requests_refused_total{status="429"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is turning requests away. Add a replica."
      - alert: SamebitSlowFirstToken
        expr: histogram_quantile(0.95, rate(samebit_first_token_seconds_bucket[5m])) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One request in twenty waits over 30 s for its first token on {{ $labels.instance }}."
      - alert: SamebitPreempting
        expr: rate(samebit_preemptions_total[5m]) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.model }} is short of KV pages. Raise --cache-memory or lower --parallel."
