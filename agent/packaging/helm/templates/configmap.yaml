{{- /* Our sections come last, so that an error's line number is the one in the user's own text. */}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "cgflex.metadata" . | nindent 2 }}
data:
  config.toml: {{ printf "%s\n[agent]\nlisten = ':%d'\n[kubernetes]\n" .Values.config (int .Values.port) | toJson }}
