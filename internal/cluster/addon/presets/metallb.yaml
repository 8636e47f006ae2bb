# MetalLB's own BGP does all that the file can ask for, without FRR on every node.
frrk8s: {enabled: false}
speaker:
  frr: {enabled: false}
