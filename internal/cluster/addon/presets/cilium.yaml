ipam: {mode: kubernetes}
kubeProxyReplacement: "false"
routingMode: tunnel
tunnelProtocol: vxlan
{{- if .SingleNode}}
operator: {replicas: 1}
{{- end}}
