{{/* The name of every resource. A shortened one could be another release's, so a long one is refused. */}}
{{- define "deltafan.name" -}}
{{- $name := ternary .Release.Name (printf "%s-deltafan" .Release.Name) (contains "deltafan" .Release.Name) -}}
{{- /* A pod's revision label adds 11 characters to its StatefulSet's name, and may have 63. */ -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,51}$" $name) -}}
{{- fail (printf "%q cannot name a StatefulSet and its Service; give the release a name that begins with a letter, has no dot, and has at most 43 characters" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "deltafan.selector" -}}
app.kubernetes.io/name: deltafan
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* labels (list ROOT FURTHER). They have no version, so a new chart alone does not replace the pods. */}}
{{- define "deltafan.labels" -}}
{{- $own := include "deltafan.selector" (first .) | fromYaml -}}
{{- range $name, $value := last . -}}
{{- if hasKey $own $name -}}
{{- fail (printf "the chart sets the label %s itself; remove it from podLabels and prometheus.labels" $name) -}}
{{- end -}}
{{- $_ := set $own $name $value -}}
{{- end -}}
{{- toYaml $own -}}
{{- end -}}

{{/* metadata (list ROOT FURTHER_LABELS) */}}
{{- define "deltafan.metadata" -}}
name: {{ include "deltafan.name" (first .) }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "deltafan.labels" . | nindent 2 }}
{{- end -}}

{{/*
A user's text as a YAML string, byte for byte. A block scalar would lose final line breaks, and Helm deletes
"<no value>" from whatever it renders.
*/}}
{{- define "deltafan.verbatim" -}}
{{- quote . | replace "<" "\\u003c" -}}
{{- end -}}
