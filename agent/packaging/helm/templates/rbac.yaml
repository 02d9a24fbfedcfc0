apiVersion: v1
kind: ServiceAccount
metadata: {{- include "cgflex.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "cgflex.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- $configs := "" }}
  {{- range include "cgflex.pools" . | fromJson }}{{ $configs = printf "%s\n%s" $configs .config }}{{ end }}
  {{- if regexMatch `(?im)^[^#\n]*\bevents["']?\s*=\s*["']?\s*true` $configs }}
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "cgflex.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name | quote }}
    namespace: {{ .Release.Namespace | quote }}
