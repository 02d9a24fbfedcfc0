apiVersion: v2
name: cgflex
description: Lends pods CPU beyond their limits for as long as no other pod has to wait for it.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
