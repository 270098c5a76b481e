{{- if not .Values.etcd.endpoints }}
{{- $name := printf "%s-etcd" (include "hivemesh.name" .) }}
{{- $own := printf "$(POD_NAME).%s.%s.svc" $name .Release.Namespace }}
{{- $peers := list }}
{{- range include "hivemesh.etcdMembers" . | splitList " " }}
{{- $peers = append $peers (printf "%s=https://%s:2380" (splitList "." . | first) .) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  clusterIP: None
  # Members must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {{- include "hivemesh.labels" (list . "etcd") | nindent 4 }}
  ports:
    - { name: client, port: 2379 }
    - { name: peer, port: 2380 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "hivemesh.labels" (list . "etcd") | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.etcd.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "hivemesh.labels" (list . "etcd") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hivemesh.labels" (list . "etcd") | nindent 8 }}
    spec:
      {{- include "hivemesh.pod" (list . "etcd") | nindent 6 }}
      containers:
        - name: etcd
          image: {{ quote .Values.etcd.image }}
          securityContext: {{ include "hivemesh.confined" . }}
          resources: {{ toJson .Values.etcd.resources }}
          command: [etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --auto-compaction-retention=5m
            - --initial-cluster={{ join "," $peers }}
            - --initial-advertise-peer-urls=https://{{ $own }}:2380
            - --advertise-client-urls=https://{{ $own }}:2379
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            {{- range list "" "peer-" }}
            - --{{ . }}client-cert-auth
            - --{{ . }}trusted-ca-file=/etc/etcd/ca.crt
            - --{{ . }}cert-file=/etc/etcd/tls.crt
            - --{{ . }}key-file=/etc/etcd/tls.key
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: client, containerPort: 2379 }
            - { name: peer, containerPort: 2380 }
            - { name: health, containerPort: 2381 }
          readinessProbe:
            httpGet: { path: /health, port: health }
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - { name: data, mountPath: /var/lib/etcd }
            - { name: tls, mountPath: /etc/etcd, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: {{ .Values.etcd.tlsSecret | default $name | quote }} }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.etcd.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.etcd.storage }} }
---
{{ include "hivemesh.budget" (list . "etcd") }}
{{- end }}
