apiVersion: 1
providers:
  - name: Godel
    folder: Godel
    type: file
    options: {path: /etc/grafana/dashboards}
