image:
  # Each service's image is REPOSITORY/SERVICE:TAG. deploy/Dockerfile builds them.
  repository: shoal
  tag: ""  # by default, the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret that you make, with these keys:
#   token           the operator's token
#   database        the read model's URL: postgresql://USER:PASSWORD@HOST/NAME
#   kafka-password  optional: sasl.password
#   webhook-secrets optional: a JSON list of whsec_ secrets
existingSecret: shoal

kafka:
  bootstrapServers: kafka:9092
  # Counts only when the topics are first created.
  partitions: 8
  # More librdkafka settings, such as security.protocol, sasl.mechanism and sasl.username.
  client: {}
  # A Secret to mount at /etc/shoal/kafka, for ssl.ca.location and its like.
  filesSecret: ""

# Any of Shoal's settings, shaped as in its config file. For example:
#   handlers:
#     encode: {image: "registry.example/encode:3", resources: {cpu: 4, memory: 8Gi}}
settings: {}

pods:
  # Where handlers' pods run. By default, the release's namespace. One of their own keeps them, and the launcher's
  # right to create pods, away from Shoal's Secrets.
  namespace: ""
  # Makes the service account pop-service, with which POP's handlers annotate their pods.
  popHandlers: false

workspaces:
  # A volume that the launcher and all handlers' pods can write at once, such as
  #   {persistentVolumeClaim: {claimName: shoal-workspaces}} or {nfs: {server: ..., path: ...}}.
  # Without one, operations cannot share files.
  volume: {}

# For @<secret.NAME>: each customer's id, and the Secret whose keys are that customer's names.
namedSecrets: {}

# Each service also takes nodeSelector, tolerations, env, volumes, volumeMounts and podAnnotations.
services:
  agenda-api:
    replicas: 2
    resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 1Gi}}
  scheduler:
    replicas: 2
    resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 2Gi}}
  pod-launcher:
    replicas: 2
    resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
  oarfish:
    replicas: 2
    resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 1Gi}}
  hatchery:
    replicas: 2
    resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 1Gi}}
