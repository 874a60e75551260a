apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "shoal.metadata" (dict "root" . "name" "settings") | nindent 2 }}
data:
  SHOAL_SETTINGS: {{ include "shoal.settings" . | quote }}
