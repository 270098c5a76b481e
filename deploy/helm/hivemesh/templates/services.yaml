apiVersion: v1
kind: Service
metadata:
  name: {{ include "hivemesh.name" . }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "hivemesh.labels" (list . "front") | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.service.port }}, targetPort: http }
---
# For the HIVEMESH_JOIN of addons that run by themselves.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "hivemesh.name" . }}-join
spec:
  selector: {{- include "hivemesh.labels" (list . "host") | nindent 4 }}
  ports:
    - { name: mesh, port: 7701 }
