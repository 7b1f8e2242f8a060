apiVersion: topics.dev/v1alpha1
kind: Topic
metadata:
  name: orders
  namespace: shop
spec:
  durability: fsync
  retention:
    ttl: 7d
    # Far too few for a real shop, so that a slow reader soon meets a gap.
    capRecords: 100
---
apiVersion: topics.dev/v1alpha1
kind: Topic
metadata:
  name: page-views
  namespace: shop
spec:
  durability: disk
  retention:
    ttl: 1h30m
    capBytes: 1Gi
