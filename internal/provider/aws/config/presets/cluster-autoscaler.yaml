fullnameOverride: cluster-autoscaler
cloudProvider: aws
awsRegion: {{json .Facts.Region}}
image: {tag: {{json .AutoscalerImage}}}
autoDiscovery:
  clusterName: {{json .Name}}
  # A group needs both tags. The second has the id, so another cluster of the same name is never scaled.
  tags:
    - k8s.io/cluster-autoscaler/enabled
    - {{print "drover/cluster=" .Cloud.ID | json}}
extraArgs: {v: 1, expander: least-waste, skip-nodes-with-local-storage: false}
rbac:
  serviceAccount: {name: cluster-autoscaler}
{{- if not .Facts.PodIdentity}}
# It must run while every pool is at zero.
nodeSelector: {node-role.kubernetes.io/control-plane: ""}
tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
extraEnv:
  AWS_ROLE_ARN: {{json .Cloud.Role}}
  AWS_WEB_IDENTITY_TOKEN_FILE: {{template "tokenPath"}}
extraVolumeMounts: {{template "tokenMounts"}}
extraVolumes: {{template "tokenVolumes"}}
{{- end}}
