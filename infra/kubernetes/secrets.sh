#!/bin/bash
# Prints the three Secrets that the manifests mount. If FOLDER holds no cluster, it makes one there.
#
#   infra/kubernetes/secrets.sh FOLDER | kubectl apply -f -
set -euo pipefail
folder=${1:?usage: secrets.sh FOLDER}

sextant init --out "$folder" --if-absent \
  --router router.sextant.svc \
  --coordinator coordinator-{0,1}.coordinator \
  --storage a=storage-{0,3}.storage b=storage-{1,4}.storage c=storage-{2,5}.storage >/dev/null

for role in storage coordinator router; do
  printf -- '---\napiVersion: v1\nkind: Secret\nmetadata: { name: %s, namespace: sextant }\ndata:\n' "$role"
  files=("$folder"/admin/{cluster.toml,ca.pem} "$folder/$role"*/"$role"*.{pem,key})
  if [ "$role" = router ]; then files+=("$folder/router/keys.toml"); fi
  for file in "${files[@]}"; do
    printf '  %s: %s\n' "${file##*/}" "$(base64 <"$file" | tr -d '\n')"
  done
done
