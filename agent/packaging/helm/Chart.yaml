# `cargo xtask package` adds the version and the alert rules.
apiVersion: v2
name: cgflex
description: Lends pods CPU beyond their limits for as long as no other pod has to wait for it.
kubeVersion: ">=1.25.0-0"
