# The defaults of chart 0.1.0, which `helm upgrade --reuse-values` puts in place of ours.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent

controller:
  host: ""
  port: 2496

ingress:
  port: 443

routers: []

dns:
  cluster: {}
  workload: {}
  clusterDomain: cluster.local
  ndots: 5
  records: false

networkPolicy:
  enabled: true

route:
  kind: none
  gateway: {}
  tlsRouteVersion: v1

token:
  secretName: ""
  secretKey: token

capture: tproxy
require: []
timeoutSeconds: 60
drainSeconds: 25
settings: {}

resources:
  sidecar:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  init:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}

workload:
  kind: none
  labels: {}
  annotations: {}
  spec: {}

monitoring:
  podMonitor: false
  rules: false
  labels: {}
