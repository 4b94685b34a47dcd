# Clients reach any ready node here.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ferry.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ferry.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "ferry.selector" . | nindent 4 }}
  ports:
    # The port serves two protocols, so a service mesh must not take it for gRPC.
    - {name: clients, port: 8081, targetPort: clients, appProtocol: tcp}
    - {name: web, port: 8083, targetPort: web}
---
# This gives each pod its host name. The nodes must find each other before any is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ferry.name" . }}-nodes
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ferry.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "ferry.selector" . | nindent 4 }}
  ports:
    - {name: clients, port: 8081, targetPort: clients, appProtocol: tcp}
    - {name: peers, port: 8082, targetPort: peers, appProtocol: tcp}
    - {name: web, port: 8083, targetPort: web}
