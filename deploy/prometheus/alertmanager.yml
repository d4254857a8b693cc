route:
  receiver: operators
  group_by: [alertname]

receivers:
  # Add yours here, such as slack_configs or pagerduty_configs. Until then alerts are only listed.
  - name: operators
