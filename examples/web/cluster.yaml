apiVersion: drover/v1
kind: Cluster
name: demo
local:
  egress: false          # machines reach nothing beyond this host
  ports: {18080: 30080}  # 127.0.0.1:18080 forwards to the web app's node port
pools:
  web:
    size: 2
