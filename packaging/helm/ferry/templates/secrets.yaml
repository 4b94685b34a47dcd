{{- /*
An upgrade reads these Secrets back. They are immutable, so a tool that renders the chart with no
cluster to read cannot put new ones in their place.
*/}}
{{- define "ferry.secret" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "ferry.labels" .root | nindent 4 }}
  {{- if .keep }}
  # The volumes outlive the release, so this does too.
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
immutable: true
data: {{- toYaml .data | nindent 2 }}
{{- end }}

{{- if and .Values.secured (not .Values.admin.secretName) }}
  {{- $name := include "ferry.adminSecret" . }}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data | default (dict "secret" (randAlphaNum 32 | b64enc)) }}
  {{- include "ferry.secret" (dict "root" . "name" $name "data" $data "keep" true) }}
{{- end }}

{{- if and .Values.secured (not .Values.tls.secretName) }}
  {{- /* No pod mounts the authority's key. */}}
  {{- $name := printf "%s-ca" (include "ferry.name" .) }}
  {{- $authority := (lookup "v1" "Secret" .Release.Namespace $name).data }}
  {{- if not $authority }}
    {{- $made := genCA $name 7300 }}
    {{- $authority = dict "ca.crt" (b64enc $made.Cert) "ca.key" (b64enc $made.Key) }}
  {{- end }}
  {{- include "ferry.secret" (dict "root" . "name" $name "data" $authority "keep" true) }}

  {{- $name = include "ferry.tlsSecret" . }}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
  {{- if not $data }}
    {{- /* Loopback is for `kubectl port-forward`. */}}
    {{- $addresses := list "127.0.0.1" "::1" }}
    {{- $hosts := concat (include "ferry.serviceHosts" . | splitList ",") (list (printf "*.%s" (include "ferry.domain" .)) "localhost") }}
    {{- range .Values.tls.aliases }}
      {{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $hosts = append $hosts . }}{{ end }}
    {{- end }}
    {{- $made := buildCustomCert (get $authority "ca.crt") (get $authority "ca.key") | genSignedCert (include "ferry.name" .) $addresses $hosts 1095 }}
    {{- $data = dict "ca.crt" (get $authority "ca.crt") "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
  {{- end }}
  {{- include "ferry.secret" (dict "root" . "name" $name "data" $data) }}
{{- end }}
