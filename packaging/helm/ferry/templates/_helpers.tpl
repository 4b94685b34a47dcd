{{/* The name of the StatefulSet, of the clients' Service, and the start of every other. */}}
{{- define "ferry.name" -}}
{{- $name := ternary .Release.Name (printf "%s-ferry" .Release.Name) (contains "ferry" .Release.Name) -}}
{{- /* Kubernetes adds 11 characters to it in a label of at most 63. */ -}}
{{- if gt (len $name) 52 }}{{ fail (printf "the name %s has %d characters, and the limit is 52; give the release a shorter name" $name (len $name)) }}{{ end -}}
{{- $name -}}
{{- end }}

{{- define "ferry.selector" -}}
app.kubernetes.io/name: ferry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ferry.labels" -}}
{{ include "ferry.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* A node's host name is its pod's name under this domain. */}}
{{- define "ferry.domain" -}}
{{ include "ferry.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* Every name by which a client reaches the clients' Service, with commas between. */}}
{{- define "ferry.serviceHosts" -}}
{{- $name := include "ferry.name" . }}
{{- $namespaced := printf "%s.%s" $name .Release.Namespace -}}
{{ $name }},{{ $namespaced }},{{ $namespaced }}.svc,{{ $namespaced }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The list names every node, so that no cluster forms while one of them has another's data. */}}
{{- define "ferry.join" -}}
{{- range $i := until (int .Values.replicas) }}{{ if $i }},{{ end }}{{ include "ferry.name" $ }}-{{ $i }}.{{ include "ferry.domain" $ }}:8081{{ end }}
{{- end }}

{{/* The chart's certificate has a new Secret whenever it must change, so the pods restart with it one by one. */}}
{{- define "ferry.tlsSecret" -}}
{{- $version := list .Values.tls.aliases .Values.tls.generation .Values.clusterDomain | toJson | sha256sum | trunc 6 }}
{{- .Values.tls.secretName | default (printf "%s-tls-%s" (include "ferry.name" .) $version) }}
{{- end }}

{{- define "ferry.adminSecret" -}}
{{ .Values.admin.secretName | default (printf "%s-admin" (include "ferry.name" .)) }}
{{- end }}

{{- define "ferry.memoryBudget" -}}
{{- $limit := mul (regexFind "[0-9]+" .Values.memory) (ternary 1024 1 (hasSuffix "Gi" .Values.memory)) }}
{{- if lt $limit 256 }}{{ fail (printf "memory is %s, and a node needs at least 256Mi" .Values.memory) }}{{ end }}
{{- div (mul $limit 3) 4 }}MiB
{{- end }}

{{/* A pod that is only deleted stays a voter, and enough of those cost the cluster its majority. */}}
{{- define "ferry.checkShrink" -}}
{{- $name := include "ferry.name" . }}
{{- $running := lookup "apps/v1" "StatefulSet" .Release.Namespace $name | dig "spec" "replicas" 0 | int }}
{{- range $i := untilStep (int .Values.replicas) $running 1 }}
{{- $node := printf "%s-%d" $name $i }}
{{- if not (has $node $.Values.removedNodes) }}
{{- fail (printf "replicas goes from %d to %d, which stops the member %s. First run `kubectl exec --namespace %s %s-0 -- ferry cluster remove %s`, and then add it to removedNodes" $running (int $.Values.replicas) $node $.Release.Namespace $name $node) }}
{{- end }}
{{- end }}
{{- end }}
