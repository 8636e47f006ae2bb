# While no replica answers, namespaces cannot be deleted and autoscalers are blind.
replicas: 2
podDisruptionBudget: {enabled: true, maxUnavailable: 1}
