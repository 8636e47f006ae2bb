apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: default}
spec:
  addresses: {{json .LoadBalancer.Addresses}}
  avoidBuggyIPs: true
---
apiVersion: metallb.io/v1beta1
kind: {{if .LoadBalancer.BGP}}BGPAdvertisement{{else}}L2Advertisement{{end}}
metadata: {name: default}
spec:
  ipAddressPools: [default]
{{- with $bgp := .LoadBalancer.BGP}}
{{- range .Peers}}
---
apiVersion: metallb.io/v1beta2
kind: BGPPeer
metadata: {name: {{print "router-" .Address | json}}}
spec: {myASN: {{$bgp.ASN}}, peerASN: {{.ASN}}, peerAddress: {{json .Address}}}
{{- end}}
{{- end}}
