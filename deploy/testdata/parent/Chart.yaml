apiVersion: v2
name: parent
version: 1.0.0
dependencies:
  - name: ziti-sidecar
    version: ">=0.1.0"
    condition: ziti-sidecar.enabled
