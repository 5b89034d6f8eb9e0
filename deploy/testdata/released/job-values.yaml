# A Job that completes: the sidecar stops when the task has ended.
require: [gateway.ziti:80]
workload:
  kind: Job
  labels: {app.kubernetes.io/name: task}
  spec:
    containers:
      - name: task
        image: busybox:1.37
        command: [wget, -qO-, "http://gateway.ziti/"]
