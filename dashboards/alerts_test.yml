# For `promtool test rules`. Samples are a minute apart. Each case lists every alert that fires.
rule_files: [alerts.yml]
tests:
  - name: a bursty but healthy service, throttled in a third of its periods
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_cpu_quota_cores{cgroup="/a"}', values: 1.8x30}
      - {series: 'cgflex_cpu_request_cores{cgroup="/a"}', values: 0.3x30}
      - {series: 'cgflex_cpu_periods_total{cgroup="/a"}', values: 0+600x30}
      - {series: 'cgflex_cpu_throttled_periods_total{cgroup="/a"}', values: 0+200x30}
      - {series: 'cgflex_cpu_throttled_seconds_total{cgroup="/a"}', values: 8 8 8 8 16 16 16 16 24 24 24 24 32 32 32 32 40 40 40 40 48 48 48 48 56 56 56 56 64 64 64}
      - {series: 'cgflex_runqueue_wait_seconds_sum{cgroup="/a", cause="throttled"}', values: 8 8 8 8 16 16 16 16 24 24 24 24 32 32 32 32 40 40 40 40 48 48 48 48 56 56 56 56 64 64 64}
      - {series: 'cgflex_runqueue_delay_suffered_seconds_total{cgroup="/a"}', values: 0+4x30}
      - {series: 'cgflex_cpu_credit_seconds{cgroup="/a"}', values: 30 10 0.5 30 10 0.5 30 10 0.5 30 10 0.5 30 10 0.5 30 10 0.5 30 10 0.5 30 10 0.5 30 10 0.5 30 10 0.5 30}
      - {series: 'cgflex_memory_stall_seconds_total{cgroup="/a"}', values: 0+1x30}
      - {series: 'cgflex_memory_events_total{cgroup="/a", event="high"}', values: 0+50x30}
      - {series: 'cgflex_group_oom_kills_total{group="a"}', values: 3x30}
      - {series: 'cgflex_enforced{cgroup="/a"}', values: 1x30}
      - {series: 'cgflex_contested{cgroup="/a"}', values: 0x30}
      - {series: 'cgflex_probe_up', values: 1x30}
      - {series: 'cgflex_config_last_reload_successful', values: 1x30}
      - {series: 'up{job="cgflex"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: revocable work that waits
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_cpu_quota_cores{cgroup="/a"}', values: 0.3x30}
      - {series: 'cgflex_cpu_revocable{cgroup="/a"}', values: 1x30}
      - {series: 'cgflex_runqueue_wait_seconds_sum{cgroup="/a", cause="throttled"}', values: 0+60x30}
      - {series: 'cgflex_runqueue_delay_suffered_seconds_total{cgroup="/a"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: a borrower that waits past its request
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_cpu_request_cores{cgroup="/a"}', values: 0.1x30}
      - {series: 'cgflex_runqueue_delay_suffered_seconds_total{cgroup="/a"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: time lost to its own quota
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_cpu_quota_cores{cgroup="/a"}', values: 0.3x30}
      - {series: 'cgflex_runqueue_wait_seconds_sum{cgroup="/a", cause="throttled"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexThrottled"}', value: 1}]

  - name: time lost to a parent's quota
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_cpu_throttled_by_ancestor{cgroup="/a"}', values: 1x30}
      - {series: 'cgflex_runqueue_wait_seconds_sum{cgroup="/a", cause="throttled"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexThrottled"}', value: 1}]

  - name: a noisy neighbour
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_cpu_request_cores{cgroup="/a"}', values: 0.5x30}
      - {series: 'cgflex_runqueue_delay_suffered_seconds_total{cgroup="/a"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexNoisyNeighbour"}', value: 1}]

  - name: one neighbour that costs it half its running time, and one that costs it little
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/a", culprit="/b"}', values: 0+12x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/a", culprit="/c"}', values: 0+4x30}
    promql_expr_test:
      - expr: count by (alertname, cgroup, culprit) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexCulprit", cgroup="/a", culprit="/b"}', value: 1}]

  - name: a hog and its parents that wait behind a service
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/users/me/hog", name="/users/me/hog"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{cgroup="/users/me", name="/users/me"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{cgroup="/users", name="/users"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{cgroup="/db", name="/db"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/users/me/hog"}', values: 0+18x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/users/me/hog", culprit="/db"}', values: 0+60x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/users/me"}', values: 0+18x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/users/me", culprit="/db"}', values: 0+60x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/users"}', values: 0+18x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/users", culprit="/db"}', values: 0+60x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/users/me/hog"}', values: 1x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/users"}', values: 0x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/db"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, cgroup, culprit) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: a job that is seen hungry now and then, in full and in lean metrics
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/full", name="/full"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{cgroup="/lean", name="/lean"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/full"}', values: 0+18x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/full", culprit="/db"}', values: 0+60x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/lean"}', values: 0+18x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/lean", culprit="/db"}', values: 0+60x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/full"}', values: 1 0x6 1 0x6 1 0x6 1 0x6}
      - {series: 'cgflex_cpu_hungry{cgroup="/lean"}', values: 1 stale _x6 1 stale _x6 1 stale _x6 1 stale _x6}
    promql_expr_test:
      - expr: count by (alertname, cgroup, culprit) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: hogs that are recalled, with a hard limit and without one
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{cgroup="/b", name="/b"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_cpu_quota_cores{cgroup="/a"}', values: 0.3x30}
      - {series: 'cgflex_cpu_request_cores{cgroup="/a"}', values: 0.3x30}
      - {series: 'cgflex_runqueue_wait_seconds_sum{cgroup="/a", cause="throttled"}', values: 0+60x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/a"}', values: 1x30}
      - {series: 'cgflex_cpu_limit_cores{cgroup="/a"}', values: 2x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/b"}', values: 0+18x30}
      - {series: 'cgflex_cpu_quota_cores{cgroup="/b"}', values: 0.3x30}
      - {series: 'cgflex_cpu_request_cores{cgroup="/b"}', values: 0.3x30}
      - {series: 'cgflex_runqueue_wait_seconds_sum{cgroup="/b", cause="throttled"}', values: 0+60x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/b"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, cgroup, culprit) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: work that looks hungry at a strict limit, or at kubelet's
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_cpu_quota_cores{cgroup="/a"}', values: 0.3x30}
      - {series: 'cgflex_cpu_request_cores{cgroup="/a"}', values: 0.3x30}
      - {series: 'cgflex_runqueue_wait_seconds_sum{cgroup="/a", cause="throttled"}', values: 0+60x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/a"}', values: 1x30}
      - {series: 'cgflex_cpu_limit_cores{cgroup="/a"}', values: 0.3x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/b"}', values: 0+18x30}
      - {series: 'cgflex_cpu_quota_cores{cgroup="/b"}', values: 0.3x30}
      - {series: 'cgflex_cpu_request_cores{cgroup="/b"}', values: 0.3x30}
      - {series: 'cgflex_runqueue_wait_seconds_sum{cgroup="/b", cause="throttled"}', values: 0+60x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/b"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{cgroup="/b", pod="web"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, cgroup, culprit) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CgflexThrottled", cgroup="/a"}', value: 1}
          - {labels: '{alertname="CgflexThrottled", cgroup="/b"}', value: 1}

  - name: a service and a hog that wait behind each other
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/db", name="/db"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{cgroup="/hog", name="/hog"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/db"}', values: 0+18x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/db", culprit="/hog"}', values: 0+60x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/hog"}', values: 0+18x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/hog", culprit="/db"}', values: 0+60x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/hog"}', values: 1x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/db"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, cgroup, culprit) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CgflexNoisyNeighbour", cgroup="/db"}', value: 1}
          - {labels: '{alertname="CgflexCulprit", cgroup="/db", culprit="/hog"}', value: 1}

  - name: a service that looked hungry once, while a hog of its name runs on another host
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/db", name="/db"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{cgroup="/db", instance="other", name="/db"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/db"}', values: 0+18x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/db", culprit="/hog"}', values: 0+60x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/db"}', values: 0x4 1 0x25}
      - {series: 'cgflex_cpu_hungry{cgroup="/db", instance="other"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, cgroup, culprit) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CgflexNoisyNeighbour", cgroup="/db"}', value: 1}
          - {labels: '{alertname="CgflexCulprit", cgroup="/db", culprit="/hog"}', value: 1}

  - name: a service past its request that waits behind a hog, and behind another service
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/db", name="/db"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{cgroup="/hog", name="/hog"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/db"}', values: 0+18x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/db", culprit="/hog"}', values: 0+60x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/db", culprit="/web"}', values: 0+60x30}
      - {series: 'cgflex_cpu_request_cores{cgroup="/db"}', values: 0.1x30}
      - {series: 'cgflex_cpu_hungry{cgroup="/hog"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, cgroup, culprit) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CgflexCulprit", cgroup="/db", culprit="/hog"}', value: 1}

  - name: a hold that was forgotten, and a pause that was not
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x70}
      - {series: 'cgflex_cgroup_info{cgroup="/b", name="/b"}', values: 1x70}
      - {series: 'cgflex_override{cgroup="/a", kind="hold"}', values: 1x70}
      - {series: 'cgflex_override{cgroup="/b", kind="pause"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname, kind) (count_over_time(ALERTS{alertstate="firing"}[70m]))
        eval_time: 70m
        exp_samples: [{labels: '{alertname="CgflexOverrideLeftOn", kind="hold"}', value: 1}]

  - name: spent credit
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_cpu_quota_cores{cgroup="/a"}', values: 0.3x30}
      - {series: 'cgflex_cpu_credit_seconds{cgroup="/a"}', values: 0x30}
      - {series: 'cgflex_cpu_throttled_seconds_total{cgroup="/a"}', values: 0+60x30}
      - {series: 'cgflex_runqueue_wait_seconds_sum{cgroup="/a", cause="throttled"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexCreditSpent"}', value: 1}]

  - name: a stall at memory.high
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_memory_stall_seconds_total{cgroup="/a"}', values: 0+30x30}
      - {series: 'cgflex_memory_events_total{cgroup="/a", event="high"}', values: 0+50x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexMemoryHighStall"}', value: 1}]

  - name: a leak that is slowed at memory.high for protected work, with gaps in its verdict
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_memory_stall_seconds_total{instance="h", cgroup="/a"}', values: 0+30x20 600x10}
      - {series: 'cgflex_memory_events_total{instance="h", cgroup="/a", event="high"}', values: 0+50x20 1000x10}
      - {series: 'cgflex_held_back{instance="h", cgroup="/a", resource="memory", cause="gives_way"}', values: 0.5x9 stale 0.5x9 stale}
    promql_expr_test:
      - expr: count by (alertname, cgroup) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: thrashing, with a steady verdict and with one that flaps
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/b", name="/b"}', values: 1x30}
      - {series: 'cgflex_build_info{instance="h"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/b"}', values: 0+18x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/a", resource="memory", cause="own"}', values: 0.15x30}
      - {series: 'cgflex_memory_stall_seconds_total{instance="h", cgroup="/a"}', values: 0+9x30}
      - {series: 'cgflex_memory_events_total{instance="h", cgroup="/a", event="high"}', values: 0x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/b", resource="memory", cause="host"}', values: 0.2 stale _ 0.2 stale _ 0.2 stale _ 0.2 stale _}
      - {series: 'cgflex_held_back{instance="h", cgroup="/b", resource="memory", cause="neighbour", culprit="/c"}', values: _ 0.2 stale _ 0.2 stale _ 0.2 stale _ 0.2 stale _}
      - {series: 'cgflex_held_back{instance="h", cgroup="/b", resource="io", cause="own"}', values: _ _ 0.2 stale _ 0.2 stale _ 0.2 stale _ 0.2 stale _}
    promql_expr_test:
      - expr: count by (alertname, cgroup) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="CgflexThrashing", cgroup="/a"}', value: 1}
          - {labels: '{alertname="CgflexThrashing", cgroup="/b"}', value: 1}

  - name: a stall at memory.high, which is the verdict too
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_build_info{instance="h"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/a", resource="memory", cause="own"}', values: 0.5x30}
      - {series: 'cgflex_memory_stall_seconds_total{instance="h", cgroup="/a"}', values: 0+30x30}
      - {series: 'cgflex_memory_events_total{instance="h", cgroup="/a", event="high"}', values: 0+50x30}
    promql_expr_test:
      - expr: count by (alertname, cgroup) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CgflexMemoryHighStall", cgroup="/a"}', value: 1}

  - name: waits for memory that are slight, rare, brief or meant
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/slight", name="/slight"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/rare", name="/rare"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/brief", name="/brief"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/meant", name="/meant"}', values: 1x30}
      - {series: 'cgflex_build_info{instance="h"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/slight"}', values: 0+18x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/rare"}', values: 0+18x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/brief"}', values: 0+18x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/meant"}', values: 0+18x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/slight", resource="memory", cause="own"}', values: 0.08x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/rare", resource="memory", cause="own"}', values: 0.2 stale _ 0.2 stale _ 0.2 stale _ 0.2 stale _ 0.2 stale _ 0.2 stale _}
      - {series: 'cgflex_held_back{instance="h", cgroup="/brief", resource="memory", cause="host"}', values: _x5 1 1 stale}
      - {series: 'cgflex_held_back{instance="h", cgroup="/meant", resource="memory", cause="gives_way"}', values: 0.9x30}
    promql_expr_test:
      - expr: count by (alertname, cgroup) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: cgroups that have died, and keep their verdicts
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/b", name="/b"}', values: 1x30}
      - {series: 'cgflex_build_info{instance="h"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/a"}', values: 0+18x5 stale}
      - {series: 'cgflex_held_back{instance="h", cgroup="/a", resource="memory", cause="own"}', values: _x5 0.9x5 stale}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/b"}', values: 0+18x5 stale}
      - {series: 'cgflex_held_back{instance="h", cgroup="/b", resource="io", cause="neighbour", culprit="/c"}', values: _x5 0.9x5 stale}
    promql_expr_test:
      - expr: count by (alertname, cgroup) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: a neighbour on the disk, and a brief, worse one on another host
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/a\\x2db", name="/a\\x2db"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{instance="other", cgroup="/a\\x2db", name="/a\\x2db"}', values: 1x30}
      - {series: 'cgflex_build_info{instance="h"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/a\\x2db"}', values: 0+18x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/a\\x2db", resource="io", cause="neighbour", culprit="/backup"}', values: 0.3x30}
      - {series: 'cgflex_build_info{instance="other"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="other", cgroup="/a\\x2db"}', values: 0+18x30}
      - {series: 'cgflex_held_back{instance="other", cgroup="/a\\x2db", resource="io", cause="neighbour", culprit="/scan"}', values: _x8 1 stale}
    promql_expr_test:
      - expr: count by (alertname, cgroup) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CgflexDiskContention", cgroup="/a\\x2db"}', value: 1}
    alert_rule_test:
      - alertname: CgflexDiskContention
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: h, cgroup: '/a\x2db', name: '/a\x2db', severity: warning}
            exp_annotations:
              summary: '/a\x2db waits for the disk for over a tenth of the time, most of all behind /backup.'
              runbook_url: docs/runbook.md#disk-contention

  - name: one short job after another on the disk
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/db", name="/db"}', values: 1x30}
      - {series: 'cgflex_build_info{instance="h"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/db"}', values: 0+18x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/db", resource="io", cause="neighbour", culprit="/job1"}', values: 0.3x2 stale}
      - {series: 'cgflex_held_back{instance="h", cgroup="/db", resource="io", cause="neighbour", culprit="/job2"}', values: _x3 0.3x2 stale}
      - {series: 'cgflex_held_back{instance="h", cgroup="/db", resource="io", cause="neighbour", culprit="/job3"}', values: _x6 0.3x2 stale}
    promql_expr_test:
      - expr: count by (alertname, cgroup) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="CgflexDiskContention", cgroup="/db"}', value: 1}
    alert_rule_test:
      - alertname: CgflexDiskContention
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: h, cgroup: /db, name: /db, severity: warning}
            exp_annotations:
              summary: '/db waits for the disk for over a tenth of the time, most of all behind /job3.'
              runbook_url: docs/runbook.md#disk-contention

  - name: waits for the disk that are slight, brief, meant or no neighbour's doing
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/slight", name="/slight"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/brief", name="/brief"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/meant", name="/meant"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/own", name="/own"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/host", name="/host"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{instance="h", cgroup="/cpu", name="/cpu"}', values: 1x30}
      - {series: 'cgflex_build_info{instance="h"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/slight"}', values: 0+18x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/brief"}', values: 0+18x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/meant"}', values: 0+18x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/own"}', values: 0+18x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/host"}', values: 0+18x30}
      - {series: 'cgflex_cpu_usage_seconds_total{instance="h", cgroup="/cpu"}', values: 0+18x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/slight", resource="io", cause="neighbour", culprit="/b"}', values: 0.08x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/brief", resource="io", cause="neighbour", culprit="/b"}', values: _x5 1 1 stale}
      - {series: 'cgflex_held_back{instance="h", cgroup="/meant", resource="io", cause="gives_way"}', values: 0.9x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/own", resource="io", cause="own"}', values: 0.9x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/host", resource="io", cause="host"}', values: 0.9x30}
      - {series: 'cgflex_held_back{instance="h", cgroup="/cpu", resource="cpu", cause="neighbour", culprit="/b"}', values: 0.9x30}
    promql_expr_test:
      - expr: count by (alertname, cgroup) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: a leak, minutes before the kill
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_memory_left_seconds{cgroup="/a"}', values: 300-60x4 stale}
    promql_expr_test:
      - expr: count by (alertname, cgroup) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="CgflexMemoryLeak", cgroup="/a"}', value: 1}
    alert_rule_test:
      - alertname: CgflexMemoryLeak
        eval_time: 1m
        exp_alerts:
          - exp_labels: {cgroup: /a, name: /a, severity: warning}
            exp_annotations:
              summary: '/a keeps growing, and will run out of memory in 4m 0s.'
              runbook_url: docs/runbook.md#memory-leak

  - name: growth with hours to go, and a spurt
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{cgroup="/b", name="/b"}', values: 1x30}
      - {series: 'cgflex_memory_left_seconds{cgroup="/a"}', values: 9000-60x30}
      - {series: 'cgflex_memory_left_seconds{cgroup="/b"}', values: _x5 100 stale}
    promql_expr_test:
      - expr: count by (alertname, cgroup) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: an OOM kill
    interval: 1m
    input_series:
      - {series: 'cgflex_group_oom_kills_total{group="a"}', values: 0x20 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexOomKill"}', value: 1}]

  - name: a pod that waits behind another, under lean metrics
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="shop/web-1/main", namespace="shop", pod="web-1", container="main", workload="web"}', values: 1x30}
      - {series: 'cgflex_cgroup_info{cgroup="/b", name="ml/train/main", namespace="ml", pod="train"}', values: 1x30}
      - {series: 'cgflex_cpu_usage_seconds_total{cgroup="/a"}', values: 0+18x30}
      - {series: 'cgflex_runqueue_wait_seconds_sum{cgroup="/a", cause="throttled"}', values: 0+60x30}
      - {series: 'cgflex_runqueue_delay_suffered_seconds_total{cgroup="/a"}', values: 0+60x30}
      - {series: 'cgflex_runqueue_delay_by_culprit_seconds_total{cgroup="/a", culprit="/b"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname, namespace, pod) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="CgflexThrottled", namespace="shop", pod="web-1"}', value: 1}
          - {labels: '{alertname="CgflexNoisyNeighbour", namespace="shop", pod="web-1"}', value: 1}
          - {labels: '{alertname="CgflexCulprit", namespace="shop", pod="web-1"}', value: 1}
    alert_rule_test:
      - alertname: CgflexCulprit
        eval_time: 25m
        exp_alerts:
          - exp_labels:
              {cgroup: /a, culprit: /b, name: shop/web-1/main, namespace: shop, pod: web-1, container: main, workload: web, severity: info}
            exp_annotations:
              summary: ml/train/main makes shop/web-1/main wait more than half as long as it runs.
              runbook_url: docs/runbook.md#culprit

  - name: a pause of every cgroup, where no rule is for the root
    interval: 1m
    input_series:
      - {series: 'cgflex_override{cgroup="/", kind="pause"}', values: 1x70}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{alertname="CgflexOverrideLeftOn", name="/"}', value: 1}]

  - name: OOM kills in pods, at a limit, for the node's lack, and before the pod had a name
    interval: 1m
    input_series:
      - {series: 'cgflex_group_oom_kills_total{instance="limit", group="pods"}', values: 3x20 4x10}
      - {series: 'cgflex_group_pod_oom_kills_total{instance="limit", group="pods"}', values: 0x20 1x10}
      - {series: 'cgflex_oom_killed{instance="limit", name="shop/web/main", namespace="shop", pod="web", cause="own"}', values: _x21 1x4 stale}
      - {series: 'cgflex_group_oom_kills_total{instance="node", group="pods"}', values: 0x20 1x10}
      - {series: 'cgflex_group_pod_oom_kills_total{instance="node", group="pods"}', values: 0x20 1x10}
      - {series: 'cgflex_oom_killed{instance="node", name="shop/db/main", namespace="shop", pod="db", cause="host"}', values: _x21 1x4 stale}
      - {series: 'cgflex_group_oom_kills_total{instance="early", group="pods"}', values: 0x20 1x10}
      - {series: 'cgflex_group_pod_oom_kills_total{instance="early", group="pods"}', values: 0x20 1x10}
      - {series: 'cgflex_group_oom_kills_total{instance="unit", group="services"}', values: 0x20 1x10}
      - {series: 'cgflex_group_pod_oom_kills_total{instance="unit", group="services"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, instance, severity, pod) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CgflexPodOomKill", instance="limit", severity="warning", pod="web"}', value: 1}
          - {labels: '{alertname="CgflexOomKill", instance="node", severity="critical", pod="db"}', value: 1}
          - {labels: '{alertname="CgflexPodOomKill", instance="early", severity="warning"}', value: 1}
          - {labels: '{alertname="CgflexOomKill", instance="unit", severity="critical"}', value: 1}
    alert_rule_test:
      - alertname: CgflexPodOomKill
        eval_time: 22m
        exp_alerts:
          - exp_labels: {instance: limit, name: shop/web/main, namespace: shop, pod: web, cause: own, severity: warning}
            exp_annotations:
              summary: A process of shop/web/main was killed at its memory limit.
              runbook_url: docs/runbook.md#oom-kill
          - exp_labels: {instance: early, group: pods, severity: warning}
            exp_annotations:
              summary: A process of a pod that had no name yet was killed for lack of memory.
              runbook_url: docs/runbook.md#oom-kill

  - name: an unenforced group
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_enforced{cgroup="/a"}', values: 0x30}
      - {series: 'cgflex_contested{cgroup="/a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexUnenforced"}', value: 1}]

  - name: a fight with another writer
    interval: 1m
    input_series:
      - {series: 'cgflex_cgroup_info{cgroup="/a", name="/a"}', values: 1x30}
      - {series: 'cgflex_enforced{cgroup="/a"}', values: 0x30}
      - {series: 'cgflex_contested{cgroup="/a"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexContested"}', value: 1}]

  - name: a failed reload
    interval: 1m
    input_series:
      - {series: 'cgflex_config_last_reload_successful', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexReloadFailed"}', value: 1}]

  - name: a probe that is down
    interval: 1m
    input_series:
      - {series: 'cgflex_probe_up', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexProbeDown"}', value: 1}]

  - name: a source that is down
    interval: 1m
    input_series:
      - {series: 'cgflex_source_up{source="kubernetes"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexSourceDown"}', value: 1}]

  - name: an agent that is down
    interval: 1m
    input_series:
      - {series: 'up{job="cgflex"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CgflexDown"}', value: 1}]
