ipam: {mode: kubernetes}
kubeProxyReplacement: "false"
routingMode: tunnel
tunnelProtocol: vxlan
{{- if .Lonely}}
operator: {replicas: 1}
{{- end}}
