# Hosts that are named in ~/.ssh/config, in several subnets, behind your own load balancer.
apiVersion: drover/v1
kind: Cluster
name: colo
metal:
  endpoint: api.colo.example.com
  network: 10.20.0.0/16
  reboot: true
controlPlane:
  hosts: [cp-1, cp-2, cp-3]
etcd:
  hosts: [etcd-1, etcd-2, etcd-3]
pools:
  web:
    hosts: [web-1, web-2, web-3, web-4]
    roll: {unavailable: 2}
    # It runs at each roll, once the host is drained and before it reboots.
    cloudInit: |
      #!/bin/sh
      apt-get update && apt-get upgrade --yes
