analytics: {enabled: false}
# CRI-O, as on OKE, refuses a name without a registry.
localpv: {image: {registry: docker.io/}}
helperPod: {image: {registry: docker.io/}}
hostpathClass:
  isDefaultClass: {{not (or (.Has "rook-ceph") (.Has "ebs"))}}
  reclaimPolicy: Retain
