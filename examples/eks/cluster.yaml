# A new EKS cluster, with one pool of each kind.
apiVersion: drover/v1
kind: Cluster
name: shop
eks:
  region: eu-west-1
  prefixDelegation: true
  addons:
    aws-ebs-csi-driver: {}
    coredns: {values: {replicaCount: 3}}
  serviceAccounts:
    kube-system/ebs-csi-controller-sa: {policies: ["arn:aws:iam::aws:policy/service-role/AmazonEBSCSIDriverPolicy"]}
  access:
    arn:aws:iam::123456789012:role/platform: {policy: cluster-admin}
    arn:aws:iam::123456789012:role/support: {policy: view, namespaces: [web]}
api: {allow: [203.0.113.0/24]}
pools:
  system: {size: 2, managed: true}
  web: {size: 3, machine: m7g.large}
  batch:
    os: bottlerocket
    autoscale: {max: 20}
    spot: {}
    alternatives: [m6i.large]
    taints: ["batch=true:NoSchedule"]
