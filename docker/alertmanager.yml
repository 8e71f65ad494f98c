route:
  receiver: nobody
  group_by: [stream]
  # A new group notifies after group_wait, and an incident that joins one within group_interval.
  # streamdetect keeps even the shortest incident firing for the longer of the two.
  group_wait: 30s
  group_interval: 1m

# Add the way that you want to be told. Until then, incidents show only on Alertmanager's own page.
receivers:
  - name: nobody
