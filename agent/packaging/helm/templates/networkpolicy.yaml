{{- include "cgflex.fillInValues" . }}
{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "cgflex.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "cgflex.labels" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{ .from | default list | toJson }}
      ports: [{port: {{ $.Values.port }}}]
  egress:
    - ports:
        {{- range .apiServerPorts | default ($.Files.Get "defaults.yaml" | fromYaml).networkPolicy.apiServerPorts }}
        - port: {{ . }}
        {{- end }}
        # Some clusters give the API server by name.
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
{{- end }}
{{- end }}
