apiVersion: v2
name: itraced
description: An always-on flight recorder on every node
type: application
version: 0.1.0
appVersion: 0.1.0
# For appArmorProfile.
kubeVersion: ">=1.30.0-0"
