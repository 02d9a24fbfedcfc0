image:
  # Where you pushed the image that `cargo xtask package` builds.
  repository: localhost/cgflex
  # The chart's own version, if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Rules and tuning, in TOML. With none, the agent only observes. The chart adds the [agent] and [kubernetes] sections.
# A change reaches the running agents within about a minute.
config: ""
# Decide and report, but write nothing.
dryRun: false

port: 9753
hostNetwork: false

# There is no CPU limit, because a throttled agent would be late to recall a loan. It bounds its own cost.
resources:
  requests:
    cpu: 100m
    memory: 64Mi
  limits:
    memory: 256Mi

priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
# Where SELinux is enforcing, use {type: spc_t}.
seLinuxOptions: {}

# Both need the Prometheus Operator. The labels are those that your Prometheus selects by.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
