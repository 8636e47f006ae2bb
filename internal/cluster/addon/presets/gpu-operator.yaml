daemonsets:
  tolerations: {{json .GPUTolerations}}
# The operator works only on the nodes that node-feature-discovery has labelled.
node-feature-discovery:
  worker:
    nodeSelector: {drover/gpu: "true"}
    tolerations: {{json .GPUTolerations}}
toolkit:
  env:
    - {name: CONTAINERD_CONFIG, value: /etc/containerd/drover.toml}
    - {name: CONTAINERD_SOCKET, value: /run/containerd/containerd.sock}
    # drover's containerd is not on the host's PATH, so the toolkit cannot run it to read its settings.
    - {name: RUNTIME_CONFIG_SOURCE, value: file}
