{{/* Short enough for the longest suffix, and for the hash that a StatefulSet adds. */}}
{{- define "hivemesh.name" -}}
{{ .Release.Name | trunc 45 | trimSuffix "-" }}
{{- end }}

{{/* Takes the chart's context and a component. */}}
{{- define "hivemesh.labels" -}}
app.kubernetes.io/name: hivemesh
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The DNS names of the bundled etcd's members, separated by spaces. */}}
{{- define "hivemesh.etcdMembers" -}}
{{- $etcd := printf "%s-etcd" (include "hivemesh.name" .) }}
{{- range $n := until (int .Values.etcd.replicas) }}
{{- if $n }} {{ end }}{{ $etcd }}-{{ $n }}.{{ $etcd }}.{{ $.Release.Namespace }}.svc
{{- end }}
{{- end }}

{{/* What all pods share. Takes the chart's context and a component. */}}
{{- define "hivemesh.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "hivemesh.labels" . | nindent 8 }}
{{- end }}

{{- define "hivemesh.confined" -}}
{ allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
{{- end }}

{{/* Takes the chart's context and a component. */}}
{{- define "hivemesh.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "hivemesh.name" (first .) }}-{{ last . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "hivemesh.labels" . | nindent 6 }}
{{- end }}

{{/*
A Secret with a certificate from an authority of its own, whose key is thrown away. An upgrade keeps it.
Takes the chart's context, the Secret's name, IP addresses and DNS names.
*/}}
{{- define "hivemesh.certificate" -}}
{{- $name := index . 1 -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
type: kubernetes.io/tls
{{- with (lookup "v1" "Secret" (first .).Release.Namespace $name).data }}
data: {{ toJson . }}
{{- else }}
{{- $authority := genCA (printf "%s authority" $name) 3650 }}
{{- $signed := genSignedCert $name (index . 2) (index . 3 | compact) 3650 $authority }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $signed.Cert }}
  tls.key: {{ b64enc $signed.Key }}
{{- end }}
{{- end }}
