{{- $name := include "hivemesh.name" . }}
{{- if not .Values.mesh.existingSecret }}
---
{{ include "hivemesh.certificate" (list . (printf "%s-mesh" $name) list (list "node.hivemesh")) }}
{{- end }}
{{- if not (or .Values.etcd.endpoints .Values.etcd.tlsSecret) }}
---
{{ include "hivemesh.certificate" (list . (printf "%s-etcd" $name) (list "127.0.0.1") (include "hivemesh.etcdMembers" . | splitList " ")) }}
{{- end }}
{{- if not .Values.access.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (printf "%s-admin" $name)).data | default dict }}
{{- $key := get $kept "key" | b64dec | default (printf "hm_%s" (randAlphaNum 48)) }}
---
# No pod mounts the key itself.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-admin
data:
  key: {{ b64enc $key }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-access
data:
  access.toml: {{ printf "[[key]]\nname = \"admin\"\nsha256 = %q\n\n[[operator]]\ncaller = \"key:admin\"\n\n%s" (sha256sum $key) .Values.access.rules | b64enc }}
{{- else if .Values.access.rules }}
{{- fail "access.rules would be ignored: put them in the access.toml of access.existingSecret" }}
{{- end }}
