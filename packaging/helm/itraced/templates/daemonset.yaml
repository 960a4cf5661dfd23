{{- $repository := required "set image.repository to where you have pushed the image" .Values.image.repository }}
{{- $image := printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion | toString) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: itraced
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: itraced
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
      annotations:
        kubectl.kubernetes.io/default-container: itraced
        checksum/config: {{ .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # The kernel's records have the node's pids.
      hostPID: true
      # It asks the cluster nothing.
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsUser: 0
        seccompProfile:
          type: RuntimeDefault
        # The usual profiles keep a container from reading any other's processes.
        appArmorProfile:
          type: Unconfined
        seLinuxOptions:
          type: spc_t
      containers:
        # It holds the rings while the daemon's container restarts.
        - name: keeper
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [nice, -n, "-20", /usr/libexec/itraced/itraced-keeper]
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [IPC_LOCK, SYS_NICE]
          volumeMounts:
            - {name: runtime, mountPath: /run/itraced}
        - name: itraced
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # For the node's name, and cgroups' paths as the node has them. A pod's spec cannot ask
          # for the latter without being privileged.
          command: [nsenter, --target, "1", --uts, --cgroup, --, /usr/bin/itraced, --external-keeper]
          env: {{ toJson .Values.env }}
          resources: {{ toJson .Values.resources }}
          readinessProbe:
            exec:
              command: [itracectl, status]
            periodSeconds: 60
            timeoutSeconds: 20
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # systemd/itraced.service.in gives the reason for each. SYS_NICE stands in for its limits.
              add: [BPF, DAC_READ_SEARCH, IPC_LOCK, KILL, PERFMON, SETGID, SETUID, SYS_ADMIN, SYS_NICE,
                    SYS_PTRACE, SYSLOG]
          volumeMounts:
            - {name: runtime, mountPath: /run/itraced}
            - {name: state, mountPath: /var/lib/itraced}
            - {name: tracing, mountPath: /sys/kernel/tracing, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: config, mountPath: /etc/itraced/conf.d, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            {{- if .Values.secret }}
            - {name: secrets, mountPath: /etc/itraced/secrets, readOnly: true}
            {{- end }}
      volumes:
        - {name: runtime, hostPath: {path: {{ .Values.runtimeDir | quote }}, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: {{ .Values.stateDir | quote }}, type: DirectoryOrCreate}}
        - {name: tracing, hostPath: {path: /sys/kernel/tracing}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup}}
        - {name: config, secret: {secretName: {{ .Release.Name }}-config, defaultMode: 256}}
        - {name: scratch, emptyDir: {}}
        {{- if .Values.secret }}
        - {name: secrets, secret: {secretName: {{ .Values.secret | quote }}, defaultMode: 256}}
        {{- end }}
