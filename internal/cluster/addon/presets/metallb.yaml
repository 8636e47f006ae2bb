# MetalLB's native BGP covers every field of the file, and needs no FRR on each node.
frrk8s: {enabled: false}
speaker:
  frr: {enabled: false}
