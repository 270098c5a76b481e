image:
  # Built from deploy/Dockerfile, and pushed where the cluster can pull it.
  repository: hivemesh
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

# Fronts serve /mcp, and elect the coordinator among themselves.
front:
  replicas: 2
  # With this on, `replicas` is the least.
  autoscaling: { enabled: false, maxReplicas: 10, cpuPercent: 70 }
  resources:
    requests: { cpu: 250m, memory: 128Mi }
    limits: { memory: 512Mi }
  # More flags for `hivemesh serve`.
  args: []
  env: []
  envFrom: []
  nodeSelector: {}
  tolerations: []

# Hosts run the addons.
host:
  replicas: 2
  autoscaling: { enabled: false, maxReplicas: 10, cpuPercent: 70 }
  resources:
    requests: { cpu: 250m, memory: 256Mi }
    limits: { memory: 1Gi }
  # A whole image reference, for addons that need Node, Python or the like.
  image: ""
  args: []
  # What manifests name as ${VAR}. Take secrets with `envFrom: [{secretRef: {name: NAME}}]`.
  env: []
  envFrom: []
  nodeSelector: {}
  tolerations: []

addons:
  # Files of a ConfigMap. Hosts follow changes with no restart. Set a file to null to drop it.
  manifests:
    toolbox.toml: |
      id = "toolbox"
      type = "native"
      init-ns = "toolbox"
      init-fn = "new"
  # One more folder of addons, as any volume source, such as `persistentVolumeClaim: {claimName: addons}`.
  volume: {}

access:
  # A Secret with an access.toml. If empty, the chart makes one with a key for the operator key:admin.
  existingSecret: ""
  # TOML that is added to the file that the chart makes.
  rules: ""

mesh:
  # A Secret with tls.crt, tls.key and ca.crt for the DNS name node.hivemesh. If empty, the chart makes one.
  existingSecret: ""

# A Secret with tls.crt and tls.key, for HTTPS on the fronts. If empty, TLS is the job of an ingress.
httpsSecret: ""

service:
  type: ClusterIP
  port: 7700

drain:
  delaySeconds: 5
  timeoutSeconds: 30

# Where traces, metrics and logs go, over OTLP/HTTP.
otlpEndpoint: ""

networkPolicy:
  enabled: true
  # Who may reach the fronts' HTTP port. The default is any pod of this namespace.
  clients: [{ podSelector: {} }]
  # Who may reach every node's HTTP port, for /metrics.
  monitors: []
  # Addons that run by themselves, and so may reach the mesh port.
  addons: []

etcd:
  # An etcd of your own. If empty, the chart runs one.
  endpoints: []
  # A Secret with ca.crt, tls.crt and tls.key. For the chart's own etcd, it makes one if this is empty.
  tlsSecret: ""
  # A Secret with `username` and `password`, for an etcd of your own.
  passwordSecret: ""
  # The rest is for the chart's own etcd. `replicas` cannot change once it is installed.
  image: quay.io/coreos/etcd:v3.5.21
  replicas: 3
  storage: 4Gi
  storageClass: ""
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }
