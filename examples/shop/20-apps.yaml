# Writes twenty orders a second.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  namespace: shop
spec:
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels:
        app: checkout
        topics.dev/inject: "true"
    spec:
      containers:
        - name: checkout
          image: docker.io/library/busybox:1.37
          command: [sh, -c]
          args:
            - |
              trap exit TERM
              while sleep 1; do
                orders=$(seq 20 | sed 's/.*/{"data":{"item":&}}/' | tr '\n' ,)
                wget -qO- --header 'Content-Type: application/json' \
                  --post-data "{\"records\":[${orders%,}]}" \
                  "$TOPICS_URL/v0/topics/orders?return_seqs=false" && echo
              done
---
# Reads five a second, so it falls behind the cap and is told what it missed.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reports
  namespace: shop
spec:
  selector:
    matchLabels: {app: reports}
  template:
    metadata:
      labels:
        app: reports
        topics.dev/inject: "true"
    spec:
      containers:
        - name: reports
          image: docker.io/library/busybox:1.37
          command: [sh, -c]
          args:
            - |
              trap exit TERM
              cursor=0
              while sleep 1; do
                page=$(wget -qO- --header 'Content-Type: application/json' \
                  --post-data "{\"from_seq\":$cursor,\"limit\":5,\"wait_ms\":5000}" \
                  "$TOPICS_URL/v0/topics/orders/diff") || continue
                echo "$page" | grep -o '"tombstone":{[^}]*}'
                cursor=$(echo "$page" | sed 's/.*"next_from_seq":\([0-9]*\).*/\1/')
                echo "read up to $cursor"
              done
