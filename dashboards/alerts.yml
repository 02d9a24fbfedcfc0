# These fire on time that is really lost. The share of throttled periods is left out on purpose:
# it is high for many a healthy service. Put the address of your copy of the docs before each
# runbook_url. They work with either setting of agent.metrics. An alert on a cgroup ends by taking
# its names from cgflex_cgroup_info, in which topk keeps a renamed cgroup from counting twice.
groups:
  - name: cgflex
    rules:
      # A job may come and go, and lean metrics leave out a 0, so one sighting counts for the whole window.
      - record: cgroup:cgflex_cpu_hungry:max5m
        expr: max by (instance, cgroup) (max_over_time(cgflex_cpu_hungry[5m])) == 1
      # A parent's waiting includes that of a hog below it.
      - record: cgroup:cgflex_cpu_hungry:with_parents
        expr: |
          cgroup:cgflex_cpu_hungry:max5m or max by (instance, cgroup) (label_replace(
            max by (instance, parent) (
              label_replace(cgroup:cgflex_cpu_hungry:max5m, "parent", "$1", "cgroup", "(/[^/]+)/.+")
              or label_replace(cgroup:cgflex_cpu_hungry:max5m, "parent", "$1", "cgroup", "((/[^/]+){2})/.+")
              or label_replace(cgroup:cgflex_cpu_hungry:max5m, "parent", "$1", "cgroup", "((/[^/]+){3})/.+")
              or label_replace(cgroup:cgflex_cpu_hungry:max5m, "parent", "$1", "cgroup", "((/[^/]+){4})/.+")
            ), "cgroup", "$1", "parent", "(.+)"
          ))
      # The hungry that may borrow. A service that is stuck at a fixed limit, such as kubelet's, looks hungry too.
      - record: cgroup:cgflex_cpu_hungry:borrowers
        expr: |
          cgroup:cgflex_cpu_hungry:max5m and on (instance, cgroup) cgflex_cpu_request_cores
          unless on (instance, cgroup) cgflex_cpu_request_cores >= max_over_time(cgflex_cpu_limit_cores[5m])
          unless on (instance, cgroup) (
            cgflex_cgroup_info{pod!=""} unless on (instance, cgroup) max_over_time(cgflex_cpu_limit_cores[5m])
          )
      # A verdict comes and goes, and its labels change, so a scrape without it counts as 0.
      - record: cgroup:cgflex_held_back:mean2m
        expr: |
          sum_over_time(cgflex_held_back{resource=~"memory|io", cause!="gives_way"}[2m])
          / on (instance) group_left () sum by (instance) (count_over_time(cgflex_build_info[2m]))
      - alert: CgflexThrottled
        expr: |
          (
            rate(cgflex_runqueue_wait_seconds_sum{cause="throttled"}[5m]) > 0.05
              > ignoring (cause) 0.5 * rate(cgflex_cpu_usage_seconds_total[5m])
            and on (instance, cgroup) (cgflex_cpu_quota_cores or cgflex_cpu_throttled_by_ancestor == 1 or cgflex_cgroup_info{pod!=""})
            unless ignoring (cause) (cgflex_cpu_revocable == 1 or cgflex_cpu_credit_seconds < 1)
            unless on (instance, cgroup) cgroup:cgflex_cpu_hungry:borrowers
          ) * on (instance, cgroup) group_left (name, namespace, pod, container, workload)
            topk by (instance, cgroup) (1, cgflex_cgroup_info)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A CPU quota costs {{ $labels.name }} more than half as much time as it runs."
          runbook_url: docs/runbook.md#throttled
      - alert: CgflexNoisyNeighbour
        expr: |
          (
            (
              rate(cgflex_runqueue_delay_suffered_seconds_total[5m])
              or sum without (culprit) (rate(cgflex_runqueue_delay_by_culprit_seconds_total[5m]))
            ) > 0.05 > rate(cgflex_cpu_usage_seconds_total[5m])
            unless cgflex_cpu_revocable == 1
            unless on (instance, cgroup) cgroup:cgflex_cpu_hungry:with_parents
            unless rate(cgflex_cpu_usage_seconds_total[5m]) > 1.15 * cgflex_cpu_request_cores
          ) * on (instance, cgroup) group_left (name, namespace, pod, container, workload)
            topk by (instance, cgroup) (1, cgflex_cgroup_info)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} waits longer behind other cgroups than it runs."
          runbook_url: docs/runbook.md#noisy-neighbour
      - alert: CgflexCulprit
        expr: |
          (
            rate(cgflex_runqueue_delay_by_culprit_seconds_total{culprit!="other"}[5m]) > 0.05
              > ignoring (culprit) group_left () 0.5 * rate(cgflex_cpu_usage_seconds_total[5m])
            unless ignoring (culprit) cgflex_cpu_revocable == 1
            unless on (instance, cgroup) cgroup:cgflex_cpu_hungry:with_parents
            unless (
              rate(cgflex_runqueue_delay_by_culprit_seconds_total[5m])
              and ignoring (culprit) rate(cgflex_cpu_usage_seconds_total[5m]) > 1.15 * cgflex_cpu_request_cores
              unless on (instance, culprit) label_replace(cgroup:cgflex_cpu_hungry:max5m, "culprit", "$1", "cgroup", "(.+)")
            )
          ) * on (instance, cgroup) group_left (name, namespace, pod, container, workload)
            topk by (instance, cgroup) (1, cgflex_cgroup_info)
        for: 10m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ with printf "cgflex_cgroup_info{instance=%q, cgroup=%q}" $labels.instance $labels.culprit | query }}
            {{- . | first | label "name" }}{{ else }}{{ $labels.culprit }}{{ end }}
            makes {{ $labels.name }} wait more than half as long as it runs.
          runbook_url: docs/runbook.md#culprit
      - alert: CgflexCreditSpent
        expr: |
          (
            cgflex_cpu_credit_seconds < 1
            and ignoring (cause) (
              rate(cgflex_cpu_throttled_seconds_total[5m])
              or ignoring (cause) rate(cgflex_runqueue_wait_seconds_sum{cause="throttled"}[5m])
            ) > 0.05
          ) * on (instance, cgroup) group_left (name, namespace, pod, container, workload)
            topk by (instance, cgroup) (1, cgflex_cgroup_info)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has spent its credit and wants more than its request."
          runbook_url: docs/runbook.md#credit-spent
      # cgflex itself slows a leak with memory.high, and that stall is meant.
      - alert: CgflexMemoryHighStall
        expr: |
          (
            rate(cgflex_memory_stall_seconds_total[5m]) > 0.1
            and ignoring (event) rate(cgflex_memory_events_total{event="high"}[5m]) > 0
            unless on (instance, cgroup) max_over_time(cgflex_held_back{resource="memory", cause="gives_way"}[2m])
          ) * on (instance, cgroup) group_left (name, namespace, pod, container, workload)
            topk by (instance, cgroup) (1, cgflex_cgroup_info)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} stalls at memory.high for over a tenth of the time."
          runbook_url: docs/runbook.md#memory-high-stall
      # A cgroup that has died keeps its verdict for a while, so this and the next ask for its CPU time too.
      - alert: CgflexThrashing
        expr: |
          (
            sum without (resource, cause, culprit) (cgroup:cgflex_held_back:mean2m{resource="memory"}) > 0.1
            and cgflex_cpu_usage_seconds_total
            unless (
              rate(cgflex_memory_stall_seconds_total[5m]) > 0.1
              and ignoring (event) rate(cgflex_memory_events_total{event="high"}[5m]) > 0
            )
          ) * on (instance, cgroup) group_left (name, namespace, pod, container, workload)
            topk by (instance, cgroup) (1, cgflex_cgroup_info)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Lack of memory holds {{ $labels.name }} back for over a tenth of the time."
          runbook_url: docs/runbook.md#thrashing
      # The culprit is not a label, or each new one would start the 5 minutes again.
      - alert: CgflexDiskContention
        expr: |
          (
            sum without (resource, cause, culprit) (cgroup:cgflex_held_back:mean2m{resource="io", cause="neighbour"}) > 0.1
            and cgflex_cpu_usage_seconds_total
          ) * on (instance, cgroup) group_left (name, namespace, pod, container, workload)
            topk by (instance, cgroup) (1, cgflex_cgroup_info)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.name }} waits for the disk for over a tenth of the time
            {{- range printf "topk(1, cgroup:cgflex_held_back:mean2m{resource='io', cause='neighbour', instance=%q, cgroup=%q})"
            $labels.instance $labels.cgroup | query }}, most of all behind
            {{ with printf "cgflex_cgroup_info{instance=%q, cgroup=%q}" $labels.instance .Labels.culprit | query }}
            {{- . | first | label "name" }}{{ else }}{{ .Labels.culprit }}{{ end }}{{ end }}.
          runbook_url: docs/runbook.md#disk-contention
      - alert: CgflexMemoryLeak
        expr: |
          (cgflex_memory_left_seconds < 3600) * on (instance, cgroup) group_left (name, namespace, pod, container, workload)
            topk by (instance, cgroup) (1, cgflex_cgroup_info)
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} keeps growing, and will run out of memory in {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#memory-leak
      # A kill in a pod is critical only if the node ran out. An older agent does not count those kills apart.
      - alert: CgflexOomKill
        expr: |
          increase(cgflex_group_oom_kills_total[10m]) > 0
          unless increase(cgflex_group_oom_kills_total[10m]) - increase(cgflex_group_pod_oom_kills_total[10m]) < 0.5
          or cgflex_oom_killed{pod!="", cause=~"neighbour|host"}
        labels: {severity: critical}
        annotations:
          summary: >-
            A process {{ with $labels.name }}of {{ . }}{{ else }}under the rule {{ $labels.group }}{{ end }}
            was killed for lack of memory.
          runbook_url: docs/runbook.md#oom-kill
      # A container can die before the API has named it.
      - alert: CgflexPodOomKill
        expr: |
          cgflex_oom_killed{pod!="", cause=~"own|parent"}
          or (
            increase(cgflex_group_pod_oom_kills_total[5m]) > 0
            unless on (instance) max_over_time(cgflex_oom_killed{pod!=""}[10m])
          )
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.name }}A process of {{ . }} was killed at its memory limit
            {{- else }}A process of a pod that had no name yet was killed for lack of memory{{ end }}.
          runbook_url: docs/runbook.md#oom-kill
      - alert: CgflexUnenforced
        expr: |
          (cgflex_enforced == 0 unless cgflex_contested == 1) * on (instance, cgroup) group_left (name, namespace, pod, container, workload)
            topk by (instance, cgroup) (1, cgflex_cgroup_info)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A limit of {{ $labels.name }} is not in force."
          runbook_url: docs/runbook.md#unenforced
      - alert: CgflexContested
        expr: |
          (cgflex_contested == 1) * on (instance, cgroup) group_left (name, namespace, pod, container, workload)
            topk by (instance, cgroup) (1, cgflex_cgroup_info)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Another writer keeps changing the knobs of {{ $labels.name }}."
          runbook_url: docs/runbook.md#contested
      - alert: CgflexOverrideLeftOn
        expr: |
          (cgflex_override == 1) * on (instance, cgroup) group_left (name, namespace, pod, container, workload)
            topk by (instance, cgroup) (1, cgflex_cgroup_info)
          or on (instance, cgroup) label_replace(cgflex_override == 1, "name", "$1", "cgroup", "(.*)")
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} of {{ $labels.name }} has been on for over an hour."
          runbook_url: docs/runbook.md#override-left-on
      - alert: CgflexReloadFailed
        expr: cgflex_config_last_reload_successful == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The config file was refused, and an older one is in force."
          runbook_url: docs/runbook.md#reload-failed
      - alert: CgflexProbeDown
        expr: cgflex_probe_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The eBPF probe is not loaded, so little CPU is lent."
          runbook_url: docs/runbook.md#probe-down
      - alert: CgflexSourceDown
        expr: cgflex_source_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent gets no answer from {{ $labels.source }}, so it leaves new containers alone."
          runbook_url: docs/runbook.md#source-down
      - alert: CgflexDown
        expr: up{job="cgflex"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent cannot be scraped."
          runbook_url: docs/runbook.md#agent-down
