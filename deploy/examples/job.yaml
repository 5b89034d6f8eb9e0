# A Job that completes: the sidecar stops when the task has ended. Its pod must be able to fail, so it gets ziti-wait too.
layout: one-container
require: [gateway.ziti:80]
workload:
  kind: Job
  labels: {app.kubernetes.io/name: task}
  spec:
    containers:
      - name: task
        image: busybox:1.37
        command: [wget, -qO-, "http://gateway.ziti/"]
