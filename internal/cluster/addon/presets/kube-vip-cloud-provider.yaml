cm:
  data: {range-global: {{json .LoadBalancerRanges}}}
