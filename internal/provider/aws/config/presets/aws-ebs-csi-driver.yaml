controller:
  region: {{json .Facts.Region}}
  # The role may touch only volumes with this tag. Its value is the cluster's name, so that a restored cluster finds them.
  k8sTagClusterId: {{json .Name}}
  serviceAccount: {name: ebs-csi-controller-sa}
{{- if not .Facts.PodIdentity}}
  env:
    - {name: AWS_ROLE_ARN, value: {{json .Cloud.Role}}}
    - {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: {{template "tokenPath"}}}
  volumeMounts: {{template "tokenMounts"}}
  volumes: {{template "tokenVolumes"}}
{{- end}}
node:
  # The hop limit keeps pods from reaching the instance metadata service.
  metadataSources: kubernetes
storageClasses:
  - name: ebs
    annotations: {storageclass.kubernetes.io/is-default-class: "true"}
    reclaimPolicy: Retain
    allowVolumeExpansion: true
    parameters: {type: gp3, encrypted: "true"}
