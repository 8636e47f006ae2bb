global: {checkNewVersion: false}
deployment: {replicas: 2}
podDisruptionBudget: {enabled: true, maxUnavailable: 1}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {matchLabels: {app.kubernetes.io/name: traefik}}
providers:
  kubernetesGateway: {enabled: true}
gateway:
  listeners:
    web: {namespacePolicy: {from: All}}
# A terminating pod receives connections until every node's kube-proxy has removed it.
ports:
  web:
    transport: {lifeCycle: {requestAcceptGraceTimeout: 5s}}
    {{- with .NodePorts}}
    nodePort: {{.HTTP}}
    {{- end}}
  websecure:
    transport: {lifeCycle: {requestAcceptGraceTimeout: 5s}}
{{- with .NodePorts}}
    nodePort: {{.HTTPS}}
service:
  spec: {type: NodePort}
{{- end}}
