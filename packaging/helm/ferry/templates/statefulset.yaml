{{- include "ferry.checkShrink" . }}
{{- if eq (int .Values.replicas) 2 }}{{ fail "replicas is 2, and two nodes survive the loss of neither; use 1, or 3 or more" }}{{ end }}
{{- $host := printf "$(POD_NAME).%s" (include "ferry.domain" .) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "ferry.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ferry.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "ferry.name" . }}-nodes
  # No node is ready until the others have started. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  # With no partition, a pod deleted ahead of its turn would come back with a Secret that is gone.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 0}}
  selector:
    matchLabels: {{- include "ferry.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "ferry.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # A Service named ferry-something would set FERRY_ variables.
      enableServiceLinks: false
      # The wait to stop, and two minutes to hand over and let classic clients move.
      terminationGracePeriodSeconds: {{ add .Values.stopWaitSeconds 120 }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- if .Values.separateMachines }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "ferry.selector" . | nindent 18 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "ferry.selector" . | nindent 14 }}
      containers:
        - name: ferry
          image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [ferry]
          args:
            - serve
            - --data=/var/lib/ferry/data
            - --name=$(POD_NAME)
            - --listen=0.0.0.0:8081
            - --peer-listen=0.0.0.0:8082
            - --http-listen=0.0.0.0:8083
            - --advertise={{ $host }}:8081
            - --peer-advertise={{ $host }}:8082
            - --join={{ include "ferry.join" . }}
            - --memory={{ include "ferry.memoryBudget" . }}
            {{- if .Values.secured }}
            - --tls-cert=/etc/ferry/tls/tls.crt
            - --tls-key=/etc/ferry/tls/tls.key
            - --peer-ca=/etc/ferry/tls/ca.crt
            - --admin-secret-file=/etc/ferry/admin/secret
            {{- else }}
            - --insecure
            - --console-hosts={{ include "ferry.serviceHosts" . }}
            {{- end }}
            {{- range $flag, $value := .Values.flags }}
            {{- /* Helm would print a large number as 1e+06. */}}
            - {{ printf "--%s=%s" $flag (ternary (toString $value) (toJson $value) (kindIs "string" $value)) | quote }}
            {{- end }}
          # With these, `kubectl exec POD -- ferry ...` acts with the node's certificate.
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: FERRY_SERVER, value: "{{ $host }}:8081"}
            {{- if .Values.secured }}
            - {name: FERRY_CA, value: /etc/ferry/tls/ca.crt}
            - {name: FERRY_TLS_CERT, value: /etc/ferry/tls/tls.crt}
            - {name: FERRY_TLS_KEY, value: /etc/ferry/tls/tls.key}
            {{- end }}
          ports:
            - {name: clients, containerPort: 8081}
            - {name: peers, containerPort: 8082}
            - {name: web, containerPort: 8083}
          resources:
            requests: {cpu: {{ quote .Values.cpu }}, memory: {{ .Values.memory }}}
            limits: {memory: {{ .Values.memory }}}
          # A node that replays its log or repairs itself must not be killed for that.
          startupProbe:
            httpGet: {path: /livez, port: web}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 1800
            terminationGracePeriodSeconds: 30
          livenessProbe:
            httpGet: {path: /livez, port: web}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
            terminationGracePeriodSeconds: 30
          # An election must not take every node out of the Service.
          readinessProbe:
            httpGet: {path: /readyz, port: web}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          {{- if gt (int .Values.replicas) 1 }}
          # An update stops a pod even while another is down. So the pod serves on until the others can
          # do without it, unless there is no leader to keep.
          lifecycle:
            preStop:
              exec:
                command:
                  - timeout
                  - {{ .Values.stopWaitSeconds | int | quote }}
                  - sh
                  - -c
                  - until ferry cluster can-stop --wait 2s; do ferry cluster get --timeout 10s || break; done
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/ferry}
            {{- if .Values.secured }}
            - {name: tls, mountPath: /etc/ferry/tls, readOnly: true}
            - {name: admin, mountPath: /etc/ferry/admin, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ include "ferry.tlsSecret" . | quote }}, defaultMode: 0440}
        - name: admin
          secret: {secretName: {{ include "ferry.adminSecret" . | quote }}, defaultMode: 0440}
            {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
        labels: {{- include "ferry.selector" . | nindent 10 }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
