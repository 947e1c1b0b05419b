#!/bin/bash
# Validates the manifests and a fresh set of Secrets against the Kubernetes API's schema.
# It needs `sextant` on the path, and `pip install kubernetes-validate`.
set -euo pipefail
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
./secrets.sh "$scratch/config" >"$scratch/secrets.yaml"
kubernetes-validate --strict storage.yaml coordinator.yaml router.yaml "$scratch/secrets.yaml"
