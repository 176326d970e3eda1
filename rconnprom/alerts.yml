groups:
  - name: rdmaconn
    rules:
      # A listener's peer-chose-tcp and peer-chose-quic are left out. Every plain client has
      # them, Prometheus too, and one that wanted RDMA raises the alert itself.
      - alert: RconnConnectionsFallenBack
        expr: rconn_open_fallback_connections{cause!~"peer-chose-.*"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} open connections of {{ $labels.instance }} have fallen back: {{ $labels.cause }}"
          description: "`rconn status` lists them, with the cure."
