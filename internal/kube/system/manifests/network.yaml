apiVersion: v1
kind: ServiceAccount
metadata:
  name: drover-network
  namespace: kube-system
---
# Every node holds this account's token, so the account is read-only.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover:network
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # A policy can select pods on any node and in any namespace.
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover:network
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: drover:network
subjects:
  - kind: ServiceAccount
    name: drover-network
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: drover-network
  namespace: kube-system
  labels:
    k8s-app: drover-network
spec:
  selector:
    matchLabels:
      k8s-app: drover-network
  template:
    metadata:
      labels:
        k8s-app: drover-network
    spec:
      serviceAccountName: drover-network
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: network
          # The program is the node's own drover. The image supplies iptables and ipset.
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
          env:
            # The policy controller reads this too, and without it would try the hostname first.
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: NODE_ADDRESS
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: status.hostIP}
          resources:
            requests: {cpu: 50m, memory: 48Mi}
          # The root stays writable: the official image links iptables to a backend on first use.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, NET_RAW]
          readinessProbe:
            httpGet: {path: /healthz, port: {{networkHealthPort}}}
            {{template "readiness"}}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: drover, mountPath: /opt/drover/bin, readOnly: true}
            - {name: cni, mountPath: /etc/cni/net.d}
      volumes:
        - name: drover
          hostPath: {path: /opt/drover/bin, type: Directory}
        - name: cni
          hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}
