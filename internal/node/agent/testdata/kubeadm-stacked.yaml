---
{
  "apiVersion": "kubeadm.k8s.io/v1beta4",
  "kind": "InitConfiguration",
  "localAPIEndpoint": {
    "advertiseAddress": "192.0.2.2",
    "bindPort": 6443
  },
  "nodeRegistration": {
    "name": "control-1",
    "criSocket": "unix:///run/containerd/containerd.sock"
  },
  "patches": {
    "directory": "/etc/kubernetes/patches"
  }
}
---
{
  "apiVersion": "kubeadm.k8s.io/v1beta4",
  "kind": "ClusterConfiguration",
  "clusterName": "shop",
  "kubernetesVersion": "v1.36.1",
  "controlPlaneEndpoint": "192.0.2.1:6443",
  "encryptionAlgorithm": "ECDSA-P256",
  "networking": {
    "podSubnet": "10.244.0.0/16",
    "serviceSubnet": "10.96.0.0/16"
  },
  "apiServer": {
    "certSANs": [
      "api.example",
      "shop.example"
    ],
    "extraArgs": [
      {
        "name": "awkward",
        "value": "\"\u003c{{.}}\u003e\n"
      },
      {
        "name": "enable-bootstrap-token-auth",
        "value": "false"
      },
      {
        "name": "encryption-provider-config",
        "value": "/etc/kubernetes/pki/encryption.json"
      },
      {
        "name": "encryption-provider-config-automatic-reload",
        "value": "true"
      },
      {
        "name": "kubelet-certificate-authority",
        "value": "/etc/kubernetes/pki/ca.crt"
      },
      {
        "name": "kubelet-preferred-address-types",
        "value": "InternalIP"
      },
      {
        "name": "shutdown-delay-duration",
        "value": "5s"
      },
      {
        "name": "shutdown-watch-termination-grace-period",
        "value": "1s"
      }
    ]
  },
  "controllerManager": {
    "extraArgs": [
      {
        "name": "leader-elect-retry-period",
        "value": "500ms"
      },
      {
        "name": "kube-api-qps",
        "value": "200"
      },
      {
        "name": "kube-api-burst",
        "value": "400"
      },
      {
        "name": "node-monitor-period",
        "value": "1s"
      }
    ]
  },
  "scheduler": {
    "extraArgs": [
      {
        "name": "leader-elect-retry-period",
        "value": "500ms"
      },
      {
        "name": "config",
        "value": "/etc/kubernetes/scheduler.yaml"
      }
    ],
    "extraVolumes": [
      {
        "name": "config",
        "hostPath": "/etc/kubernetes/scheduler.yaml",
        "mountPath": "/etc/kubernetes/scheduler.yaml",
        "pathType": "File"
      }
    ]
  },
  "etcd": {
    "external": {
      "endpoints": [
        "https://127.0.0.1:2379"
      ],
      "caFile": "/etc/kubernetes/pki/etcd/ca.crt",
      "certFile": "/etc/kubernetes/pki/apiserver-etcd-client.pem",
      "keyFile": "/etc/kubernetes/pki/apiserver-etcd-client.pem"
    }
  },
  "dns": {
    "disabled": true
  },
  "proxy": {
    "disabled": true
  }
}
