apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "cgflex.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "cgflex.labels" . | nindent 6 }}
  {{- /* The new agent waits beside the old one, and takes over its loans. */}}
  minReadySeconds: 5
  updateStrategy:
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "cgflex.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      hostNetwork: {{ .Values.hostNetwork }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: cgflex
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --config=/etc/cgflex/config.toml, --watch, --take-over{{ if .Values.dryRun }}, --dry-run{{ end }}]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          {{- /* On the host's network, a declared port would keep the new agent off the old one's node. */}}
          {{- if not .Values.hostNetwork }}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          readinessProbe:
            httpGet: {path: /readyz, port: {{ .Values.port }}}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: {{ .Values.port }}}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          securityContext:
            # Root owns the cgroup files, and the two capabilities load the probe.
            runAsUser: 0
            capabilities: {drop: [ALL], add: [BPF, PERFMON]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {{ toJson .Values.seLinuxOptions }}
          volumeMounts:
            - {name: config, mountPath: /etc/cgflex, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: journal, mountPath: /run/cgflex}
            - {name: history, mountPath: /var/lib/cgflex}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name | quote }}}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # Kubelet's original values must outlive a pod that is killed.
        - name: journal
          hostPath: {path: /run/cgflex, type: DirectoryOrCreate}
        # Pods have no history of use, so there is little to keep.
        - name: history
          emptyDir: {}
