# While no replica answers, namespaces cannot be deleted and autoscalers get no metrics.
replicas: 2
podDisruptionBudget: {enabled: true, maxUnavailable: 1}
