image:
  # Where you pushed the image that `cargo xtask package` builds.
  repository: localhost/cgflex
  # The chart's own version, if empty.
  tag: ""
  # Such as sha256:..., which then decides in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The config, in TOML. With none, the agent only observes. It is checked before any node gets it.
config: ""
# Decide and report, but write nothing.
dryRun: false
agent:
  # lean or full, unless the config says.
  metrics: lean

# The label that tells node pools apart. Each entry of pools is a value of it, and may have its own config, dryRun and
# resources. Other nodes, and what an entry leaves out, go by the values at the top.
poolLabel: ""
pools: {}

# The share of each pool's nodes that gets a new config or image at a time, and how long each must then be ready.
rolloutPercent: 10
minReadySeconds: 10

port: 9753
hostNetwork: false

# There is no CPU limit, because a throttled agent would be late to recall a loan. It bounds its own cost.
resources:
  requests:
    cpu: 100m
    memory: 64Mi
  limits:
    memory: 256Mi

# If empty, the chart makes a class that outranks all but the system's pods, and evicts none to make room.
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
podAnnotations: {}
podLabels: {}
# More for the agent's environment, and for `cgflex run`.
env: []
extraArgs: []

# They load the probe. Only Linux 5.10 needs SYS_RESOURCE, to lock the probe's memory.
capabilities: [BPF, PERFMON, SYS_RESOURCE]
# On CRI-O before 1.31, use {type: Unconfined}, or a Localhost profile that allows bpf.
seccompProfile:
  type: RuntimeDefault
# Where SELinux is enforcing, use {type: spc_t}.
seLinuxOptions: {}

# It has no effect on the host's network.
networkPolicy:
  enabled: false
  # The peers that may scrape the agents. With none, all may.
  from: []
  # The only ports that the agents may call, besides that of DNS.
  apiServerPorts: [443, 6443]

# Both need the Prometheus Operator. The labels are those that your Prometheus selects by.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
