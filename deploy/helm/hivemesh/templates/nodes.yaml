{{- $name := include "hivemesh.name" . }}
{{- $etcd := .Values.etcd }}
{{- $endpoints := $etcd.endpoints }}
{{- $etcdSecret := $etcd.tlsSecret }}
{{- if not $endpoints }}
{{- $etcdSecret = $etcdSecret | default (printf "%s-etcd" $name) }}
{{- range include "hivemesh.etcdMembers" . | splitList " " }}
{{- $endpoints = append $endpoints (printf "https://%s:2379" .) }}
{{- end }}
{{- end }}
{{- range $role := list "front" "host" }}
{{- $own := get $.Values $role }}
{{- $isHost := eq $role "host" }}
{{- $isHttps := and (not $isHost) $.Values.httpsSecret }}
{{- $scheme := $isHttps | empty | ternary "HTTP" "HTTPS" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "hivemesh.labels" (list $ $role) | nindent 4 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  # An old pod stops only once a new one is ready. A new host is ready once it serves what the old ones do.
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- include "hivemesh.labels" (list $ $role) | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hivemesh.labels" (list $ $role) | nindent 8 }}
    spec:
      {{- include "hivemesh.pod" (list $ $role) | nindent 6 }}
      # A node waits once for its requests, and once more for its instances.
      terminationGracePeriodSeconds: {{ add $.Values.drain.delaySeconds (mul 2 $.Values.drain.timeoutSeconds) 5 }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      containers:
        - name: node
          image: {{ $own.image | default (printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion | toString)) | quote }}
          securityContext: {{ include "hivemesh.confined" . }}
          resources: {{ toJson $own.resources }}
          args:
            - serve
            {{- if $isHost }}
            - /etc/hivemesh/addons
            {{- if $.Values.addons.volume }}
            - /etc/hivemesh/volume
            {{- end }}
            {{- end }}
            - --roles={{ $isHost | ternary "host" "front,coordinator" }}
            - --cluster={{ $.Release.Namespace }}.{{ $.Release.Name }}
            - --group={{ $role }}s
            - --listen=0.0.0.0:7700
            - --mesh-listen=0.0.0.0:7701
            - --advertise=$(POD_IP)
            - --access=/etc/hivemesh/access/access.toml
            - --mesh-certs=/etc/hivemesh/mesh
            - --drain-delay={{ $.Values.drain.delaySeconds }}s
            - --drain-timeout={{ $.Values.drain.timeoutSeconds }}s
            - --etcd={{ join "," $endpoints }}
            {{- if $etcdSecret }}
            - --etcd-ca=/etc/hivemesh/etcd/ca.crt
            - --etcd-cert=/etc/hivemesh/etcd/tls.crt
            - --etcd-key=/etc/hivemesh/etcd/tls.key
            {{- end }}
            {{- if $isHttps }}
            - --tls-cert=/etc/hivemesh/https/tls.crt
            - --tls-key=/etc/hivemesh/https/tls.key
            {{- end }}
            {{- range $own.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            {{- with $etcd.passwordSecret }}
            - name: HIVEMESH_ETCD_USER
              valueFrom: { secretKeyRef: { name: {{ quote . }}, key: username } }
            - name: HIVEMESH_ETCD_PASSWORD
              valueFrom: { secretKeyRef: { name: {{ quote . }}, key: password } }
            {{- end }}
            {{- with $.Values.otlpEndpoint }}
            - { name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }} }
            {{- end }}
            {{- range $own.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson $own.envFrom }}
          ports:
            - { name: http, containerPort: 7700 }
            - { name: mesh, containerPort: 7701 }
          readinessProbe:
            httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
          # Only readiness uses /readyz. It may stay 503 for long, for causes that a restart does not cure.
          # A node answers nothing while it first reads its manifests and unpacks its archives.
          startupProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: home, mountPath: /var/lib/hivemesh }
            - { name: access, mountPath: /etc/hivemesh/access, readOnly: true }
            - { name: mesh, mountPath: /etc/hivemesh/mesh, readOnly: true }
            {{- if $etcdSecret }}
            - { name: etcd, mountPath: /etc/hivemesh/etcd, readOnly: true }
            {{- end }}
            {{- if $isHttps }}
            - { name: https, mountPath: /etc/hivemesh/https, readOnly: true }
            {{- end }}
            {{- if $isHost }}
            - { name: addons, mountPath: /etc/hivemesh/addons, readOnly: true }
            {{- if $.Values.addons.volume }}
            - { name: volume, mountPath: /etc/hivemesh/volume, readOnly: true }
            {{- end }}
            {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: home, emptyDir: {} }
        - name: access
          secret: { secretName: {{ $.Values.access.existingSecret | default (printf "%s-access" $name) | quote }} }
        - name: mesh
          secret: { secretName: {{ $.Values.mesh.existingSecret | default (printf "%s-mesh" $name) | quote }} }
        {{- if $etcdSecret }}
        - name: etcd
          secret: { secretName: {{ quote $etcdSecret }} }
        {{- end }}
        {{- if $isHttps }}
        - name: https
          secret: { secretName: {{ quote $.Values.httpsSecret }} }
        {{- end }}
        {{- if $isHost }}
        - name: addons
          configMap: { name: {{ $name }}-addons }
        {{- with $.Values.addons.volume }}
        - {{ merge (dict "name" "volume") . | toJson }}
        {{- end }}
        {{- end }}
---
{{ include "hivemesh.budget" (list $ $role) }}
{{- if $own.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-{{ $role }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-{{ $role }} }
  minReplicas: {{ $own.replicas }}
  maxReplicas: {{ $own.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ $own.autoscaling.cpuPercent }} }
{{- end }}
{{- end }}
