{{- define "shoal.name" -}}
{{ printf "%s-%s" (.root.Release.Name | trunc 48 | trimSuffix "-") .name }}
{{- end }}

{{- define "shoal.selector" -}}
app.kubernetes.io/name: shoal
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "shoal.metadata" -}}
name: {{ include "shoal.name" . }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
labels:
  {{- include "shoal.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{- define "shoal.image" -}}
{{ printf "%s/%s:%v" .root.Values.image.repository .name (.root.Values.image.tag | default .root.Chart.AppVersion) }}
{{- end }}

{{- define "shoal.podsNamespace" -}}
{{ .Values.pods.namespace | default .Release.Namespace }}
{{- end }}

{{/* The port on which a public service listens; nothing for the others. */}}
{{- define "shoal.port" -}}
{{ get (dict "agenda-api" 8700 "oarfish" 8701 "hatchery" 8702) .name }}
{{- end }}

{{/* What the chart decides, under the user's own settings. */}}
{{- define "shoal.settings" -}}
{{- $client := merge (dict "bootstrap.servers" .Values.kafka.bootstrapServers) .Values.kafka.client }}
{{- $kubernetes := dict "namespace" (include "shoal.podsNamespace" .) "workspace_volume" .Values.workspaces.volume }}
{{- $_ := set $kubernetes "helper_image" (include "shoal.image" (dict "root" . "name" "pod-launcher")) }}
{{- with .Values.image.pullSecrets }}
{{- $_ := set $kubernetes "pod" (dict "spec" (dict "imagePullSecrets" .)) }}
{{- end }}
{{- $own := dict "data" "/data" "host" "0.0.0.0" "health_port" 8080 "secrets" (dict "folder" "/etc/shoal/secrets") }}
{{- $_ := set $own "kafka" (dict "client" $client "partitions" .Values.kafka.partitions) }}
{{- $_ := set $own "launcher" (dict "workspaces" "/workspaces" "drain_seconds" 20 "kubernetes" $kubernetes) }}
{{- mustMergeOverwrite $own (deepCopy .Values.settings) | toJson }}
{{- end }}
