{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "cgflex.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "cgflex.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - honorLabels: true
      {{- if not .Values.hostNetwork }}
      port: metrics
      {{- end }}
      relabelings:
        {{- if .Values.hostNetwork }}
        # The pod declares no port. The second line is for IPv6.
        - {sourceLabels: [__meta_kubernetes_pod_ip], targetLabel: __address__, replacement: "$1:{{ .Values.port }}"}
        - {sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[$1]:{{ .Values.port }}"}
        {{- end }}
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        # These would name the agent's own pod on every series.
        - {action: labeldrop, regex: namespace|pod|container}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "cgflex.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "alerts.yml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
