# A reader who was away must still see every score: a log, and a group that keeps the feed's place.
apiVersion: topics.dev/v1alpha1
kind: Topic
metadata: {name: scores}
spec:
  retention: {ttl: 30d}
  groups: [{name: feed}]
---
# An old tick is of no use to anyone, so none is stored.
apiVersion: topics.dev/v1alpha1
kind: Topic
metadata: {name: ticks}
spec:
  type: events
---
apiVersion: topics.dev/v1alpha1
kind: Topic
metadata: {name: rounds}
spec:
  type: queue
  queue: {lease: 10s}
