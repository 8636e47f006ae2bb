apiVersion: v1
kind: ServiceAccount
metadata:
  name: cloud-controller-manager
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover:cloud-controller
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services, services/status]
    verbs: [get, list, watch, patch, update]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover:cloud-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: drover:cloud-controller
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cloud-controller-manager
  namespace: kube-system
  labels:
    k8s-app: cloud-controller-manager
spec:
  selector:
    matchLabels:
      k8s-app: cloud-controller-manager
  template:
    metadata:
      labels:
        k8s-app: cloud-controller-manager
    spec:
      serviceAccountName: cloud-controller-manager
      priorityClassName: system-cluster-critical
      # The metadata service's hop limit keeps the machine's credentials from other pods.
      hostNetwork: true
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
        - operator: Exists
      containers:
        - name: controller
          image: {{quote .CloudControllerImage}}
          imagePullPolicy: IfNotPresent
          args:
            - --cloud-provider=aws
            - {{print "--cluster-name=" .ClusterName | quote}}
            # Kubelets register with their provider id and zone, and agents delete dead nodes.
            - --controllers=service-lb-controller
            - --configure-cloud-routes=false
            - --secure-port=0
          env:
            - {name: AWS_CONFIG_FILE, value: /etc/drover/cloud/config}
            # On RHEL, the host's CA certificates are links that point outside the mount, so the image's are used too.
            - {name: SSL_CERT_DIR, value: "/etc/ssl/certs:/etc/drover/authorities"}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cloud, mountPath: /etc/drover/cloud, readOnly: true}
            - {name: authorities, mountPath: /etc/drover/authorities, readOnly: true}
      volumes:
        - name: cloud
          hostPath: {path: /etc/drover/cloud, type: Directory}
        - name: authorities
          hostPath: {path: /etc/ssl/certs, type: Directory}
