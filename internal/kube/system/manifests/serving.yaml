# When another pod network replaces drover's, this DaemonSet only answers load balancers' health checks.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drover-serving
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover:serving
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover:serving
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: drover:serving
subjects:
  - kind: ServiceAccount
    name: drover-serving
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: drover-serving
  namespace: kube-system
  labels:
    k8s-app: drover-serving
spec:
  selector:
    matchLabels:
      k8s-app: drover-serving
  template:
    metadata:
      labels:
        k8s-app: drover-serving
    spec:
      serviceAccountName: drover-serving
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: serving
          image: {{quote .ProxyImage}}
          imagePullPolicy: IfNotPresent
          command:
            - /opt/drover/bin/drover
            - network
            - --node=$(NODE_NAME)
            - --address=$(NODE_ADDRESS)
            - {{print "--pods=" .Pods | quote}}
            - {{print "--services=" .Services | quote}}
            - {{print "--api=" .APIServer | quote}}
            - {{print "--other=" .NetworkPods | quote}}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.hostIP}}}
          resources:
            requests: {cpu: 5m, memory: 24Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: drover, mountPath: /opt/drover/bin, readOnly: true}
      volumes:
        - name: drover
          hostPath: {path: /opt/drover/bin, type: Directory}
