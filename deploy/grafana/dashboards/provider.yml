apiVersion: 1
providers:
  - name: turnwatch
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
