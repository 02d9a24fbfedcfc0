{{- define "cgflex.labels" -}}
app.kubernetes.io/name: cgflex
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cgflex.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "cgflex.labels" . | nindent 2 }}
{{- end }}

{{- /* `helm upgrade --reuse-values` leaves out the values that the last chart did not have. */}}
{{- define "cgflex.fillInValues" -}}
{{- range $key, $default := .Files.Get "defaults.yaml" | fromYaml }}
{{- if not (hasKey $.Values $key) }}{{ $_ := set $.Values $key $default }}{{ end }}
{{- end }}
{{- end }}

{{- /* As JSON: each pool's settings by its name, and those of all other nodes under "". */}}
{{- define "cgflex.pools" -}}
{{- include "cgflex.fillInValues" . }}
{{- if and .Values.pools (not .Values.poolLabel) }}
{{- fail "pools needs poolLabel; set it to the label whose values they are, such as karpenter.sh/nodepool" }}
{{- end }}
{{- $pools := dict "" (pick .Values "config" "dryRun" "resources") }}
{{- range $name, $own := .Values.pools }}
{{- $pool := pick $.Values "config" "dryRun" "resources" }}
{{- range $key, $value := $own }}{{ $_ := set $pool $key $value }}{{ end }}
{{- $_ := set $pools $name $pool }}
{{- end }}
{{- toJson $pools }}
{{- end }}

{{- /* What a pool adds to an object's name. */}}
{{- define "cgflex.suffix" -}}
{{- if . }}-{{ regexReplaceAll "[^a-z0-9]" (lower .) "-" }}{{ end }}
{{- end }}

{{- /* The user's, with each of its terms narrowed to one pool, so that no node has two agents. */}}
{{- define "cgflex.affinity" -}}
{{- $affinity := deepCopy .Values.affinity }}
{{- if .Values.pools }}
{{- $test := dict "key" .Values.poolLabel "operator" "In" "values" (list .pool) }}
{{- if not .pool }}{{ $_ := set $test "operator" "NotIn" }}{{ $_ = set $test "values" (keys .Values.pools | sortAlpha) }}{{ end }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" (list dict) $affinity }}
{{- range $terms }}{{ $_ := set . "matchExpressions" (append (.matchExpressions | default list) $test) }}{{ end }}
{{- $_ := set $affinity "nodeAffinity" (set ($affinity.nodeAffinity | default dict) $required (dict "nodeSelectorTerms" $terms)) }}
{{- end }}
{{- toJson $affinity }}
{{- end }}

{{- /* What every container has. `env` is added to its environment. */}}
{{- define "cgflex.container" -}}
{{- $image := .Values.image -}}
image: "{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - name: CGFLEX_CHART
    value: {{ dict "port" (int .Values.port) "metrics" (.Values.agent.metrics | default "lean") | toJson | quote }}
  - name: NODE_NAME
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
  {{- range .Values.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
