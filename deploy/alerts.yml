# Prometheus alert rules for hivemesh. They expect the nodes to be scraped by a job named `hivemesh`.
groups:
  - name: hivemesh
    rules:
      - alert: HivemeshNodeDown
        expr: up{job="hivemesh"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      - alert: HivemeshAddonDown
        expr: max by (job, hivemesh_addon) (hivemesh_addon_state{state=~"down|waiting"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.hivemesh_addon }} takes no calls"
          description: "`hivemesh why {{ $labels.hivemesh_addon }}` shows the root cause."

      - alert: HivemeshAddonRestarting
        expr: increase(hivemesh_addon_restarts_total[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.hivemesh_addon }} keeps restarting on {{ $labels.instance }}"

      # Errors that a tool reports, and mistakes of clients, are left out.
      - alert: HivemeshCallsFailing
        expr: |
          sum by (job, hivemesh_addon) (rate(hivemesh_request_errors_total{error_type="-32603"}[5m]))
            / sum by (job, hivemesh_addon) (rate(mcp_server_operation_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.hivemesh_addon }} fail"

      - alert: HivemeshCallsQueueing
        expr: min_over_time(hivemesh_addon_queued[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Calls wait for {{ $labels.hivemesh_addon }} on {{ $labels.instance }}"
          description: "Raise its `concurrency`, or run it on more nodes."

      - alert: HivemeshPeerUnreachable
        expr: hivemesh_peer_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the node {{ $labels.peer }}"

      - alert: HivemeshRegistryAway
        expr: hivemesh_registry_lag_seconds > 60
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the registry"
          description: "Calls go on, but nothing new is started and no addon is moved."

      - alert: HivemeshTelemetryDropped
        expr: rate(hivemesh_export_dropped_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The collector is missing {{ $labels.signal }} of {{ $labels.instance }}"
