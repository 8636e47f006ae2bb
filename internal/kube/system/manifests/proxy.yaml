apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-proxy
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover:kube-proxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:node-proxier
subjects:
  - kind: ServiceAccount
    name: kube-proxy
    namespace: kube-system
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-proxy
  namespace: kube-system
  labels:
    k8s-app: kube-proxy
data:
  config.conf: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    kind: KubeProxyConfiguration
    mode: nftables
    clusterCIDR: {{quote .Pods}}
    nodePortAddresses: [primary]
    # A stopping pod gets requests until every node has caught up. This mode's syncs are incremental.
    nftables:
      minSyncPeriod: 250ms
    clientConnection:
      kubeconfig: /var/lib/kube-proxy/kubeconfig.conf
    # Zero leaves the kernel's settings to the agent, which knows whether they are its machine's own.
    conntrack:
      maxPerCore: 0
      tcpEstablishedTimeout: 0s
      tcpCloseWaitTimeout: 0s
  kubeconfig.conf: |
    apiVersion: v1
    kind: Config
    current-context: default
    contexts:
      - name: default
        context: {cluster: default, user: default}
    clusters:
      - name: default
        cluster:
          server: {{quote .APIServer}}
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
      - name: default
        user:
          tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy
  namespace: kube-system
  labels:
    k8s-app: kube-proxy
spec:
  selector:
    matchLabels:
      k8s-app: kube-proxy
  template:
    metadata:
      labels:
        k8s-app: kube-proxy
    spec:
      serviceAccountName: kube-proxy
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: kube-proxy
          image: {{quote .ProxyImage}}
          imagePullPolicy: IfNotPresent
          command:
            - /usr/local/bin/kube-proxy
            - --config=/var/lib/kube-proxy/config.conf
            - --hostname-override=$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 100m, memory: 32Mi}
          securityContext:
            privileged: true
          # /healthz would also fail on a node that an autoscaler is about to remove.
          readinessProbe:
            httpGet: {path: /livez, port: 10256}
            {{template "readiness"}}
          volumeMounts:
            - {name: config, mountPath: /var/lib/kube-proxy, readOnly: true}
      volumes:
        - name: config
          configMap: {name: kube-proxy}
