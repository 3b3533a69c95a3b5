{{- if .Values.prometheus.rules -}}
{{- $alerts := .Files.Get "alerts.yml" -}}
{{- if not (contains "groups:" $alerts) -}}
{{- fail "the chart's alerts.yml has no rules; it is a symbolic link to config/alerts.yml, so copy that file over it" -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "deltafan.metadata" (list . .Values.prometheus.labels) | nindent 2 }}
spec:
  {{- $alerts | nindent 2 }}
{{- end }}
