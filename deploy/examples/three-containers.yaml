# The same pod as agent.yaml, in three containers: ziti-enroll, ziti-sidecar and ziti-wait.
layout: three-containers
require: [gateway.ziti:80]
workload:
  kind: Pod
  labels: {app.kubernetes.io/name: agent}
  spec:
    containers:
      - name: agent
        image: busybox:1.37
        command: [sh, -ec, "trap exit TERM; wget -qO- http://gateway.ziti/; echo; sleep 2147483647 & wait"]
