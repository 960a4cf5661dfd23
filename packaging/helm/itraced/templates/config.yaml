apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-config
  namespace: {{ .Release.Namespace }}
data:
  # A node's system bus is not the pod's.
  00-pod.toml: {{ "[dbus]\nenabled = false\n" | b64enc | quote }}
  50-values.toml: {{ .Values.config | b64enc | quote }}
