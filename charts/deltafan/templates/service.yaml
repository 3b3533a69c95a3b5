apiVersion: v1
kind: Service
metadata:
  {{- include "deltafan.metadata" (list . dict) | nindent 2 }}
spec:
  # Headless: a state or a pause belongs to one process, so each pod gets a name in DNS.
  clusterIP: None
  # A pod that cannot reach Kafka is the one whose status is wanted.
  publishNotReadyAddresses: true
  selector:
    {{- include "deltafan.selector" . | nindent 4 }}
  ports:
    - name: admin
      port: 9464
      targetPort: admin
