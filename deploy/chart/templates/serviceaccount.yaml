{{- if and (eq ((.Values.login).method | default "") "serviceAccount") (ne .Values.workload.kind "none") (not .Values.workload.spec.serviceAccountName) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ziti-sidecar.metadata" (list . "" "" dict) | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
