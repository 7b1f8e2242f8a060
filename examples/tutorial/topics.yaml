# The topics of docs/tutorial.md.
apiVersion: topics.dev/v1alpha1
kind: Topic
metadata:
  name: signups
spec:
  retention:
    # Tiny, so that a reader can fall behind in one command.
    capRecords: 5
---
apiVersion: topics.dev/v1alpha1
kind: Topic
metadata:
  name: emails
spec:
  type: queue
  queue:
    maxDeliveries: 3
    deadLetter: emails-dead
---
apiVersion: topics.dev/v1alpha1
kind: Topic
metadata:
  name: emails-dead
