image:
  # Where you have pushed what scripts/image builds.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# TOML, as in itraced.toml. It is kept in a Secret, since a webhook's URL is a password.
config: ""
# The name of a Secret of yours, whose keys become files in /etc/itraced/secrets.
secret: ""

# On the node. Snapshots outlast the pod, and other pods can mount request/ of the second.
stateDir: /var/lib/itraced
runtimeDir: /run/itraced

# A limit on memory must leave room for memory_limit, which is 2% of the node's by default.
resources:
  requests:
    cpu: 50m
    memory: 128Mi
# For proxies: https_proxy and no_proxy.
env: []
podAnnotations: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64
tolerations:
  - operator: Exists
