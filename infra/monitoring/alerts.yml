groups:
  - name: memrouter
    rules:
      - alert: MemRouterAbsent
        expr: absent(up{job="memrouter"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker answers under the job memrouter.

      # Lag is reported by the workers, so it vanishes with the last one that reads a topic.
      - alert: MemRouterTopicUnread
        expr: >-
          max by (namespace, topic) (max_over_time(memrouter_lag_records[1d]))
          unless on (namespace, topic) memrouter_lag_records
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No worker reads {{ $labels.topic }}.

      - alert: MemRouterDependencyDown
        expr: max by (namespace, topic) (memrouter_dependency_down) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }} waits for the store or Kafka. The worker's log says which."

      # A backlog that shrinks, as after an import, needs nobody.
      - alert: MemRouterIngestBehind
        expr: >-
          sum by (namespace, topic) (memrouter_lag_records{topic!~".+[.]questions"}) > 1000
          unless sum by (namespace, topic) (memrouter_lag_records)
          < sum by (namespace, topic) (memrouter_lag_records offset 15m)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The backlog of {{ $labels.topic }} is not shrinking. Add ingest workers.

      - alert: MemRouterQuestionsWaiting
        expr: sum by (namespace, topic) (memrouter_lag_records{topic=~".+[.]questions"}) > 50
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Questions queue on {{ $labels.topic }}. Add query workers.

      - alert: MemRouterAnswersFailing
        expr: >-
          sum by (namespace) (rate(memrouter_answers_total{status="error"}[10m]))
          / sum by (namespace) (rate(memrouter_answers_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of answers are errors. Their error.code gives the cause.

      # `increase` misses what a counter had counted before its first scrape, hence the `or`.
      - alert: MemRouterDeadLetters
        expr: >-
          sum by (namespace, topic) (
            memrouter_dead_letters_total unless memrouter_dead_letters_total offset 15m
            or increase(memrouter_dead_letters_total[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Records of {{ $labels.topic }} were refused. Run memrouter dead-letters.

      - alert: MemRouterRecordsExpired
        expr: >-
          sum by (namespace, topic) (
            memrouter_expired_records_total unless memrouter_expired_records_total offset 1h
            or increase(memrouter_expired_records_total[1h])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted unread records of {{ $labels.topic }}. Raise its retention.
