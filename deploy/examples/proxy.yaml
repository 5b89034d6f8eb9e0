# A pod with no root, capability, sysctl or DNS override, which Pod Security `restricted` admits. It finds the proxy in its variables.
capture: proxy
layout: one-container
require: [gateway.ziti:80]
workload:
  kind: Pod
  labels: {app.kubernetes.io/name: agent}
  spec:
    containers:
      - name: agent
        image: busybox:1.37
        command: [sh, -ec, "trap exit TERM; wget -qO- http://gateway.ziti/; echo; sleep 2147483647 & wait"]
        securityContext:
          runAsUser: 1000
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          seccompProfile: {type: RuntimeDefault}
          capabilities: {drop: [ALL]}
