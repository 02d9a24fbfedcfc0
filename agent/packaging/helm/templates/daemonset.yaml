{{- range $name, $pool := include "cgflex.pools" . | fromJson }}
{{- $labels := include "cgflex.labels" $ | fromYaml }}
{{- if $name }}{{ $_ := set $labels "cgflex/pool" $name }}{{ end }}
{{- $annotations := dict "cgflex/config" $pool.config "kubectl.kubernetes.io/default-container" "cgflex" }}
{{- with $ }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "{{ .Release.Name }}{{ include "cgflex.suffix" $name }}"
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  {{- /* The new agent waits beside the old one, and takes over its loans. */}}
  minReadySeconds: {{ .Values.minReadySeconds }}
  updateStrategy:
    rollingUpdate: {maxSurge: {{ .Values.rolloutPercent }}%, maxUnavailable: 0}
  template:
    metadata:
      labels: {{ merge dict $labels .Values.podLabels | toJson }}
      {{- /* A ConfigMap would reach every node at once. Here the config rolls out, and back, with the pods. */}}
      annotations: {{ merge $annotations (omit .Values.podAnnotations "cgflex/config") | toJson }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      hostNetwork: {{ .Values.hostNetwork }}
      priorityClassName: {{ .Values.priorityClassName | default .Release.Name | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ include "cgflex.affinity" (dict "Values" .Values "pool" $name) }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        # Root owns the cgroup files.
        runAsUser: 0
        seccompProfile: {{ toJson .Values.seccompProfile }}
        seLinuxOptions: {{ toJson .Values.seLinuxOptions }}
      containers:
        - name: cgflex
          {{- include "cgflex.container" . | nindent 10 }}
          args: {{ concat (list "run" "--config=/etc/cgflex/config.toml" "--take-over") (ternary (list "--dry-run") list $pool.dryRun) .Values.extraArgs | toJson }}
          {{- /* On the host's network, a declared port would keep the new agent off the old one's node. */}}
          {{- if not .Values.hostNetwork }}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          {{- end }}
          resources: {{ toJson $pool.resources }}
          readinessProbe:
            httpGet: {path: /readyz, port: {{ .Values.port }}}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: {{ .Values.port }}}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          securityContext:
            capabilities: {drop: [ALL], add: {{ toJson .Values.capabilities }}}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/cgflex, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: journal, mountPath: /run/cgflex}
            - {name: history, mountPath: /var/lib/cgflex}
        {{- /* A pod that makes way for a dry run then finds no other sweeper, and puts everything back. */}}
        {{- if not $pool.dryRun }}
        - name: sweeper
          {{- include "cgflex.container" . | nindent 10 }}
          args: [sweep, --config=/etc/cgflex/config.toml]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 128Mi}
          securityContext:
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/cgflex, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: journal, mountPath: /run/cgflex}
        {{- end }}
      volumes:
        - name: config
          downwardAPI:
            items:
              - {path: config.toml, fieldRef: {fieldPath: "metadata.annotations['cgflex/config']"}}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # Kubelet's original values must outlive a pod that is killed.
        - name: journal
          hostPath: {path: /run/cgflex, type: DirectoryOrCreate}
        # Pods have no history of use, so there is little to keep.
        - name: history
          emptyDir: {}
{{- end }}
{{- end }}
