installation:
  cni: {type: Calico}
  calicoNetwork:
    # The same as kube-proxy's.
    linuxDataplane: Nftables
    bgp: Disabled
    nodeAddressAutodetectionV4: {kubernetes: NodeInternalIP}
    ipPools:
      - {cidr: {{json .Network.Pods}}, encapsulation: VXLAN, natOutgoing: Enabled}
goldmane: {enabled: false}
whisker: {enabled: false}
