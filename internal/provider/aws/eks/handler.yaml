apiVersion: v1
kind: ServiceAccount
metadata: {name: $name, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $name}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch, update]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: $name}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $name}
subjects:
  - {kind: ServiceAccount, name: $name, namespace: kube-system}
---
# No drain evicts a DaemonSet, so even a pool's last machine has one to answer for it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: $name
  namespace: kube-system
  annotations: {drover/digest: "$digest"}
spec:
  selector:
    matchLabels: {k8s-app: $name}
  template:
    metadata:
      labels: {k8s-app: $name}
    spec:
      serviceAccountName: $name
      priorityClassName: system-node-critical
      # That gives it the machine's role.
      hostNetwork: true
      nodeSelector: {drover/handler: "$id"}
      tolerations: [{operator: Exists}]
      containers:
        - name: handler
          image: public.ecr.aws/aws-ec2/aws-node-termination-handler:v1.25.6
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, value: kube-system}
            - {name: AWS_REGION, value: "$region"}
            # Only with a queue does it answer a hook.
            - {name: ENABLE_SQS_TERMINATION_DRAINING, value: "true"}
            - {name: QUEUE_URL, value: "$queue"}
            - {name: MANAGED_TAG, value: "$tag"}
            - {name: DELETE_SQS_MSG_IF_NODE_NOT_FOUND, value: "true"}
            - {name: EXCLUDE_FROM_LOAD_BALANCERS, value: "true"}
            - {name: NODE_TERMINATION_GRACE_PERIOD, value: "900"}
            - {name: HEARTBEAT_INTERVAL, value: "30"}
            - {name: HEARTBEAT_UNTIL, value: "900"}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
