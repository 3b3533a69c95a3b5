{{- $config := .Values.config | default "" -}}
{{- if not (trim $config) -}}
{{- fail "config is empty; give it the text of deltafan.toml, as with --set-file config=deltafan.toml" -}}
{{- end -}}
{{- if not (contains "=" $config) -}}
{{- fail "config is not TOML; to read it from a file, use --set-file in place of --set" -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "deltafan.metadata" (list . dict) | nindent 2 }}
data:
  deltafan.toml: {{ include "deltafan.verbatim" $config }}
