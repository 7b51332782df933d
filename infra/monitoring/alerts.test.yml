# promtool test rules infra/monitoring/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a busy service that works off an import is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="memrouter"}', values: 1x60}
      - {series: 'memrouter_lag_records{topic="m.turns"}', values: 0x20 900000-9000x39}
      - {series: 'memrouter_lag_records{topic="m.questions"}', values: 3x60}
      - {series: 'memrouter_dependency_down{topic="m.turns"}', values: 0x30 1 1 0x27}
      - {series: 'memrouter_answers_total{status="answered"}', values: 0+100x60}
      - {series: 'memrouter_answers_total{status="error"}', values: 0+1x60}
      - {series: 'memrouter_dead_letters_total{topic="m.turns"}', values: 0x60}
      - {series: 'memrouter_expired_records_total{topic="m.turns"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: every worker is gone
    interval: 1m
    input_series:
      - {series: 'up{job="memrouter"}', values: 1x5 0x30}
      - {series: 'memrouter_lag_records{topic="m.turns"}', values: 0x5 stale}
    promql_expr_test:
      - expr: &firing count by (alertname, topic) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MemRouterAbsent"}', value: 1}
          - {labels: '{alertname="MemRouterTopicUnread", topic="m.turns"}', value: 1}

  - name: the store is down, and the lag of two workers adds up
    interval: 1m
    input_series:
      - {series: 'up{job="memrouter"}', values: 1x40}
      - {series: 'memrouter_dependency_down{topic="m.turns"}', values: 1x40}
      - {series: 'memrouter_lag_records{topic="m.turns", pod="a"}', values: 600+1x40}
      - {series: 'memrouter_lag_records{topic="m.turns", pod="b"}', values: 600+1x40}
      - {series: 'memrouter_lag_records{topic="m.questions"}', values: 0+100x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="MemRouterDependencyDown", topic="m.turns"}', value: 1}
          - {labels: '{alertname="MemRouterIngestBehind", topic="m.turns"}', value: 1}
          - {labels: '{alertname="MemRouterQuestionsWaiting", topic="m.questions"}', value: 1}

  - name: a first count is noticed, so is a later one, and an old one is forgotten
    interval: 1m
    input_series:
      - {series: 'up{job="memrouter"}', values: 1x30}
      - {series: 'memrouter_expired_records_total{topic="first"}', values: _x25 7x5}
      - {series: 'memrouter_dead_letters_total{topic="first"}', values: _x25 1x5}
      - {series: 'memrouter_dead_letters_total{topic="later"}', values: 1x25 2x4}
      - {series: 'memrouter_dead_letters_total{topic="old"}', values: 1x30}
      - {series: 'memrouter_answers_total{status="answered"}', values: 0+9x30}
      - {series: 'memrouter_answers_total{status="error"}', values: 0+1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MemRouterRecordsExpired", topic="first"}', value: 1}
          - {labels: '{alertname="MemRouterDeadLetters", topic="first"}', value: 1}
          - {labels: '{alertname="MemRouterDeadLetters", topic="later"}', value: 1}
          - {labels: '{alertname="MemRouterAnswersFailing"}', value: 1}
