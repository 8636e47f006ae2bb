# Public workers behind an ingress load balancer, scaled on CPU use, and one NAT gateway for the control plane.
apiVersion: drover/v1
kind: Cluster
name: shop
aws:
  region: us-east-1
  nat: single
  ingress: {http: 30080, https: 30443}
  dns: {zone: Z0123456789ABCDEFGHIJ, api: api.example.com, ingress: "*.apps.example.com"}
api: {allow: [203.0.113.0/24]}
tags: {team: payments}
pools:
  workers:
    autoscale: {min: 2, max: 10, cpu: 60}
    machine: m7g.large
    publicAddress: true
    keyPair: ops
