# docs/kubernetes.md explains these, and values.schema.json checks them.

image:
  # Required. No image is published, so push the one that `docker build .` makes.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # Names of Secrets.
  pullSecrets: []

# Required. The text of deltafan.toml, as from `--set-file config=deltafan.toml`. It is not a Helm template.
# The chart overrides admin.listen and kafka.instance_id.
config: ""

# Names of existing Secrets. The configuration reads each key as ${file:/run/secrets/NAME/KEY}.
secrets: []

# Environment variables, as NAME: "text". Unlike a change of the configuration, a change here replaces the pods.
env: {}

replicas: 1

# Memory grows with the number of sinks and their `buffer`, so no limit suits every pipeline.
resources:
  requests:
    cpu: 100m
    memory: 256Mi

# Makes the admin listener take IPv6, for a cluster whose pods have no IPv4 address.
ipv6: false

# An existing ServiceAccount, for a cloud login such as MSK's.
serviceAccountName: ""

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

# Resources of the Prometheus Operator.
prometheus:
  podMonitor: false
  # The alerts cover every pipeline that Prometheus scrapes, so turn them on in one release only.
  rules: false
  # The labels by which your Prometheus selects the two.
  labels: {}
