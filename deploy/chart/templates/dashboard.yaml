{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ziti-sidecar.metadata" (list . "ziti-dashboard" "" (merge (dict "grafana_dashboard" "1") .Values.monitoring.labels)) | nindent 2 }}
data:
  ziti-sidecar.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
