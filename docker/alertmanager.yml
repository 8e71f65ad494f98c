route:
  receiver: nobody
  group_by: [stream]

# Add the way that you want to be told. Until then, incidents show only on Alertmanager's own page.
receivers:
  - name: nobody
