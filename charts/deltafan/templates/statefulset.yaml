{{- $name := include "deltafan.name" . -}}
{{- $repository := required "image.repository is empty; push the image that `docker build .` makes, and name it here" .Values.image.repository -}}
{{- if regexMatch "[:@][^/]*$" $repository -}}
{{- fail "image.repository has a tag or a digest; move that to image.tag" -}}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "deltafan.metadata" (list . dict) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}
  # No pod is ready while Kafka is unreachable, and that must not keep the others from being created.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "deltafan.selector" . | nindent 6 }}
  template:
    # There is no checksum of the configuration here, because running pods reload it.
    metadata:
      labels:
        {{- include "deltafan.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # Above the longest shutdown_timeout (4m) plus the last commit (5 s) and the log's last lines (3 s).
      # So a reload cannot outgrow it. A pod ends as soon as deltafan does.
      terminationGracePeriodSeconds: 255
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      # The user is the image's, which leaves a cluster free to assign its own.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: deltafan
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args: [run, --watch]
          workingDir: /etc/deltafan
          env:
            - name: DELTAFAN_ADMIN__LISTEN
              value: {{ if .Values.ipv6 }}"[::]:9464"{{ else }}"0.0.0.0:9464"{{ end }}
            - name: DELTAFAN_KAFKA__INSTANCE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- range $variable, $value := .Values.env }}
            {{- if has (upper $variable) (list "DELTAFAN_ADMIN__LISTEN" "DELTAFAN_KAFKA__INSTANCE_ID") }}
            {{- fail (printf "the chart sets env.%s itself; remove it" $variable) }}
            {{- end }}
            {{- /* Kubernetes expands $(NAME) in a value, and reads $$ as $. */}}
            - name: {{ quote $variable }}
              value: {{ include "deltafan.verbatim" (replace "$" "$$" $value) }}
            {{- end }}
          ports:
            - name: admin
              containerPort: 9464
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            timeoutSeconds: 5
            failureThreshold: 6
            # A process that hangs would not use the time to drain.
            terminationGracePeriodSeconds: 30
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 5
            timeoutSeconds: 4
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # Shows a mistake in the configuration in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          # Whole directories, because the kubelet never updates a subPath.
          volumeMounts:
            - name: config
              mountPath: /etc/deltafan
              readOnly: true
            {{- range $index, $secret := .Values.secrets }}
            - name: secret-{{ $index }}
              mountPath: /run/secrets/{{ $secret }}
              readOnly: true
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        {{- range $index, $secret := .Values.secrets }}
        - name: secret-{{ $index }}
          secret:
            secretName: {{ quote $secret }}
        {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
