# What the cluster tests need of the chart.
operator:
  # The local kubelet refreshes volumes every 10 to 15 s.
  caOverlap: 30s
networkPolicy:
  enabled: true
