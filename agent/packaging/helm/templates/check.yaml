{{- /* The new image reads every config first. If it refuses one, Helm changes nothing. */}}
{{- range $name, $pool := include "cgflex.pools" . | fromJson }}
{{- with $ }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: "{{ printf "%s-check%s" .Release.Name (include "cgflex.suffix" $name) | trunc 63 | trimSuffix "-" }}"
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cgflex.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "cgflex-check" "sidecar.istio.io/inject" "false") .Values.podLabels | toJson }}
      annotations: {{ merge (dict "cgflex/config" $pool.config) (omit .Values.podAnnotations "cgflex/config") | toJson }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      hostNetwork: {{ .Values.hostNetwork }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- /* Unlike the agents, it must keep off nodes that are down. */}}
      tolerations:
        {{- range .Values.tolerations }}
        - {{ toJson (ternary . (dict "operator" "Exists" "effect" "NoSchedule") (hasKey . "key")) }}
        {{- end }}
      containers:
        - name: check
          {{- include "cgflex.container" . | nindent 10 }}
          args: [check, --config=/etc/cgflex/config.toml]
          {{- /* A limit would pass for the size of the host. */}}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/cgflex, readOnly: true}
      volumes:
        - name: config
          downwardAPI:
            items:
              - {path: config.toml, fieldRef: {fieldPath: "metadata.annotations['cgflex/config']"}}
{{- end }}
{{- end }}
