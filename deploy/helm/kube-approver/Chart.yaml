apiVersion: v2
name: kube-approver
description: Approves a node's certificate requests only for what is that node's own
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
