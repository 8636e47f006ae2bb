daemonsets:
  tolerations: {{json .GPUTolerations}}
# The operator works only on the nodes that this has looked at.
node-feature-discovery:
  worker:
    nodeSelector: {drover/gpu: "true"}
    tolerations: {{json .GPUTolerations}}
toolkit:
  env:
    - {name: CONTAINERD_CONFIG, value: /etc/containerd/drover.toml}
    - {name: CONTAINERD_SOCKET, value: /run/containerd/containerd.sock}
    # drover's containerd is not on the host's PATH, to be asked for its settings.
    - {name: RUNTIME_CONFIG_SOURCE, value: file}
