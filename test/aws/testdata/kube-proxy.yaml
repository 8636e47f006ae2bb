# Stands in for EKS's kube-proxy add-on.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-proxy, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kube-proxy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects: [{kind: ServiceAccount, name: kube-proxy, namespace: kube-system}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: kube-proxy}
  template:
    metadata:
      labels: {k8s-app: kube-proxy}
    spec:
      serviceAccountName: kube-proxy
      priorityClassName: system-node-critical
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: kube-proxy
          image: $IMAGE
          command:
            - /usr/local/bin/kube-proxy
            - --proxy-mode=nftables
            # Any other value would change the size of the host's table.
            - --conntrack-max-per-core=0
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: $API}
            - {name: KUBERNETES_SERVICE_PORT, value: "443"}
          securityContext: {privileged: true}
