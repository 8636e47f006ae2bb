env:
  cp_enable: "false"
  lb_enable: "false"
  svc_enable: "true"
{{- with .LoadBalancer.BGP}}
  vip_arp: "false"
  vip_interface: lo
  bgp_enable: "true"
  bgp_as: "{{.ASN}}"
  bgp_peers: "{{range $i, $peer := .Peers}}{{if $i}},{{end}}{{.Address}}:{{.ASN}}{{end}}"
{{- else}}
  vip_arp: "true"
  vip_leaderelection: "true"
{{- end}}
envValueFrom:
  # The default is the hostname, which may differ in case from the node's name.
  vip_nodename: {fieldRef: {fieldPath: spec.nodeName}}
{{- if .LoadBalancer.BGP}}
  bgp_routerid: {fieldRef: {fieldPath: status.hostIP}}
{{- end}}
