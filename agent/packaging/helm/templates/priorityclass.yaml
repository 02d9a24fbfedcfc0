{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "cgflex.labels" . | nindent 4 }}
description: The agents of cgflex are evicted last, and evict no pod to make room for themselves.
value: 1000000000
preemptionPolicy: Never
{{- end }}
