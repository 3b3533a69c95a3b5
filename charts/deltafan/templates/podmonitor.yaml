{{- if .Values.prometheus.podMonitor -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "deltafan.metadata" (list . .Values.prometheus.labels) | nindent 2 }}
spec:
  # The job is NAMESPACE/NAME, and so one for each pipeline, as the alerts and the dashboard assume.
  selector:
    matchLabels:
      {{- include "deltafan.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      path: /metrics
{{- end }}
