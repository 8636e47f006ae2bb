cm:
  data: {range-global: {{json .BalancerRanges}}}
