{{- $ziti := index .Subcharts "ziti-sidecar" -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}
  {{- with $ziti }}
  labels:
    {{- include "ziti-sidecar.podLabels" . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ziti }}
  {{- include "ziti-sidecar.podSettings" . | nindent 2 }}
  initContainers:
    {{- include "ziti-sidecar.initContainers" . | nindent 4 }}
  volumes:
    {{- include "ziti-sidecar.volumes" . | nindent 4 }}
  {{- end }}
  containers:
    - name: agent
      image: busybox:1.37
      securityContext: {capabilities: {drop: [NET_RAW]}}
      {{- with $ziti }}
      env:
        {{- include "ziti-sidecar.proxyEnv" . | nindent 8 }}
      {{- end }}
