apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "hivemesh.name" . }}-addons
data:
  {{- range $file, $text := .Values.addons.manifests }}
  {{- if $text }}
  {{ quote $file }}: {{ toJson $text }}
  {{- end }}
  {{- end }}
