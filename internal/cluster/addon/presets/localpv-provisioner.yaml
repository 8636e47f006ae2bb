analytics: {enabled: false}
# CRI-O refuses an image name without a registry.
localpv: {image: {registry: docker.io/}}
helperPod: {image: {registry: docker.io/}}
hostpathClass:
  isDefaultClass: {{not (or (.Has "rook-ceph") (.Has "ebs"))}}
  reclaimPolicy: Retain
