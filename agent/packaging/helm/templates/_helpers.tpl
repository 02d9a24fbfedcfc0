{{- define "cgflex.labels" -}}
app.kubernetes.io/name: cgflex
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cgflex.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "cgflex.labels" . | nindent 2 }}
{{- end }}
