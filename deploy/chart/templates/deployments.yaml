{{- range $name, $service := .Values.services }}
{{- $this := dict "root" $ "name" $name }}
{{- $port := include "shoal.port" $this }}
{{- $isLauncher := eq $name "pod-launcher" }}
{{- $namedSecrets := ternary $.Values.namedSecrets dict (or $isLauncher (eq $name "hatchery")) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "shoal.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $service.replicas }}
  selector:
    matchLabels:
      {{- include "shoal.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "shoal.selector" $this | nindent 8 }}
      annotations:
        shoal/settings-checksum: {{ include "shoal.settings" $ | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        {{- with $service.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- if $isLauncher }}
      serviceAccountName: {{ include "shoal.name" $this }}
      {{- end }}
      automountServiceAccountToken: {{ $isLauncher }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add 25 (include "shoal.settings" $ | fromJson).launcher.drain_seconds }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ $service.nodeSelector | default dict | toJson }}
      tolerations: {{ $service.tolerations | default list | toJson }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "shoal.selector" $this | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $name }}
          image: {{ include "shoal.image" $this | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ toJson $service.resources }}
          envFrom:
            - configMapRef: {name: {{ include "shoal.name" (dict "root" $ "name" "settings") }}}
          env:
            - name: SHOAL_KAFKA__CLIENT__SASL.PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote $.Values.existingSecret }}, key: kafka-password, optional: true}}
            {{- if $port }}
            - name: SHOAL_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote $.Values.existingSecret }}, key: token}}
            {{- end }}
            {{- if eq $name "agenda-api" }}
            - name: SHOAL_API__DATABASE
              valueFrom: {secretKeyRef: {name: {{ quote $.Values.existingSecret }}, key: database}}
            {{- end }}
            {{- if eq $name "oarfish" }}
            - name: SHOAL_WEBHOOKS__SECRETS
              valueFrom: {secretKeyRef: {name: {{ quote $.Values.existingSecret }}, key: webhook-secrets, optional: true}}
            {{- end }}
            {{- with $service.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: health, containerPort: 8080}
            {{- if $port }}
            - {name: public, containerPort: {{ $port }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- if and $port (semverCompare ">=1.30.0-0" $.Capabilities.KubeVersion.Version) }}
          lifecycle:
            # Requests keep coming until every node has dropped this pod from its routes.
            preStop: {sleep: {seconds: 5}}
          {{- end }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if $isLauncher }}
            - {name: workspaces, mountPath: /workspaces}
            {{- end }}
            {{- if $.Values.kafka.filesSecret }}
            - {name: kafka, mountPath: /etc/shoal/kafka, readOnly: true}
            {{- end }}
            {{- range $customer, $_ := $namedSecrets }}
            - name: secrets-{{ sha256sum $customer | trunc 16 }}
              mountPath: {{ printf "/etc/shoal/secrets/%s" (urlquery $customer) | quote }}
              readOnly: true
            {{- end }}
            {{- with $service.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        # All that is in /data can be rebuilt from Kafka.
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if $isLauncher }}
        - {{ merge (dict "name" "workspaces") ($.Values.workspaces.volume | default (dict "emptyDir" dict)) | toJson }}
        {{- end }}
        {{- with $.Values.kafka.filesSecret }}
        - {name: kafka, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range $customer, $secret := $namedSecrets }}
        - name: secrets-{{ sha256sum $customer | trunc 16 }}
          secret: {secretName: {{ quote $secret }}, optional: true}
        {{- end }}
        {{- with $service.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "shoal.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "shoal.selector" $this | nindent 6 }}
{{- if $port }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "shoal.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "shoal.selector" $this | nindent 4 }}
  ports:
    - name: {{ ternary "grpc" "http" (eq $name "hatchery") }}
      port: {{ $port }}
      targetPort: public
{{- end }}
{{- end }}
