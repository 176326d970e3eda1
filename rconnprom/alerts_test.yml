# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: rconn_open_fallback_connections{instance="a", cause="path-failed"}
        values: 0 3x7 0x5
      - series: rconn_open_fallback_connections{instance="a", cause="peer-chose-tcp"}
        values: 1x15
    alert_rule_test:
      - {alertname: RconnConnectionsFallenBack, eval_time: 5m}
      - alertname: RconnConnectionsFallenBack
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, cause: path-failed, severity: warning}
            exp_annotations:
              summary: "3 open connections of a have fallen back: path-failed"
              description: "`rconn status` lists them, with the cure."
      - {alertname: RconnConnectionsFallenBack, eval_time: 10m}
