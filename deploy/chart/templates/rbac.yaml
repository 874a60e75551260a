{{- $namespace := include "shoal.podsNamespace" . }}
{{- $launcher := dict "root" . "name" "pod-launcher" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shoal.metadata" $launcher | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "shoal.metadata" (merge (dict "namespace" $namespace) $launcher) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # For payloads. It never reads a Secret, and each dies with the pod that owns it.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "shoal.metadata" (merge (dict "namespace" $namespace) $launcher) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "shoal.name" $launcher }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "shoal.name" $launcher }}, namespace: {{ quote .Release.Namespace }}}
{{- if .Values.pods.popHandlers }}
{{- $handlers := dict "root" . "name" "pop-handlers" "namespace" $namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: pop-service, namespace: {{ quote $namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "shoal.metadata" $handlers | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "shoal.metadata" $handlers | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "shoal.name" $handlers }}}
subjects:
  - {kind: ServiceAccount, name: pop-service, namespace: {{ quote $namespace }}}
{{- end }}
