apiVersion: v2
name: ziti-sidecar
description: A pod's OpenZiti sidecar, with the egress policy, DNS records and ingress route that its paths need
type: application
# A release replaces both versions with its tag.
version: 0.1.0
appVersion: v0.1.0
# Native sidecars are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
