affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: drover/gpu, operator: In, values: ["true"]}]
tolerations: {{json .GPUTolerations}}
