# docs/kubernetes.md is the manual.

# Build the image from the Dockerfile, and push it where the cluster can pull it.
image:
  repository: ferry
  tag: local
  pullPolicy: IfNotPresent
  pullSecrets: []

# Three nodes survive the loss of one, and five of two.
replicas: 3
# To lower replicas, remove the last nodes from the cluster first, and name them here.
removedNodes: []

# Each container's limit, in Mi or Gi. The node's budget is three quarters of it, which leaves room for connection buffers.
memory: 2Gi
# Requested, with no limit: a throttled leader misses heartbeats.
cpu: 500m

storage:
  size: 20Gi
  # Empty means the cluster's default class. The volume must honour fsync.
  className: ""

# Without this, anyone who can reach a pod has full access, with no TLS.
secured: true
tls:
  # Your own Secret, with ca.crt, tls.crt and tls.key. If empty, the chart makes an authority and a certificate.
  secretName: ""
  # More names and IP addresses for the chart's certificate, such as a load balancer's.
  aliases: []
  # Raise it to replace the chart's certificate, which lasts three years.
  generation: 1
admin:
  # Your own Secret, whose key "secret" is the first secret of the user admin. If empty, the chart makes one.
  secretName: ""

service:
  type: ClusterIP
  annotations: {}
clusterDomain: cluster.local

# More flags of `ferry serve`, such as {log-format: json}.
flags: {}

# How long a pod that is told to stop waits until the others can do without it.
stopWaitSeconds: 300

# Whether each node must have a machine of its own.
separateMachines: true
nodeSelector: {}
tolerations: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
# On OpenShift, set the three ids to null.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
