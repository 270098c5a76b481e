{{- define "hivemesh.pods" -}}
{{ dict "podSelector" (dict "matchLabels" (include "hivemesh.labels" . | fromYaml)) | toJson }}
{{- end }}

{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $nodes := list (include "hivemesh.pods" (list . "front") | fromJson) (include "hivemesh.pods" (list . "host") | fromJson) }}
{{- $mesh := concat $nodes $policy.addons }}
{{- /* For each component, who may reach each of its ports. */}}
{{- $open := dict "front" (dict "http" (concat $policy.clients $policy.monitors) "mesh" $mesh) "host" (dict "http" $policy.monitors "mesh" $mesh) }}
{{- if not .Values.etcd.endpoints }}
{{- $_ := set $open "etcd" (dict "client" $nodes "peer" (list (include "hivemesh.pods" (list . "etcd") | fromJson))) }}
{{- end }}
{{- range $component, $ports := $open }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "hivemesh.name" $ }}-{{ $component }}
spec:
  podSelector:
    matchLabels: {{- include "hivemesh.labels" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $peers := $ports }}
    {{- /* A rule with no peers would let everyone in. */}}
    {{- if $peers }}
    - ports: [{ port: {{ $port }} }]
      from: {{ toJson $peers }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
