apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "deltafan.metadata" (list . dict) | nindent 2 }}
spec:
  maxUnavailable: 1
  # No pod is ready while Kafka is unreachable, and that must not keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "deltafan.selector" . | nindent 6 }}
