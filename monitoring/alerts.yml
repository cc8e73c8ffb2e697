# Prometheus alert rules for quickslab. Name this file under rule_files, and scrape each server's
# --metrics port. doc/monitoring.md says what to do about each alert.
groups:
  - name: quickslab
    rules:
      # A server is known by having answered in the last day, so the job may have any name.
      - alert: MemcachedDown
        expr: up == 0 and on (job, instance) last_over_time(memcached_up[1d])
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: MemcachedTurnsClientsAway
        expr: >
          increase(memcached_connections_rejected_total[5m]) > 0
          or increase(memcached_connections_listener_disabled_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has reached its limit on connections"

      - alert: MemcachedNearConnectionLimit
        expr: memcached_current_connections / memcached_max_connections > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of -c"

      - alert: MemcachedRefusesStores
        expr: increase(memcached_item_no_memory_total[5m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refuses stores for lack of memory"

      # Evictions alone are normal, and so are misses. Together they say that memory is short.
      - alert: MemcachedMissesWhileEvicting
        expr: >
          sum by (job, instance) (rate(memcached_commands_total{command="get", status="miss"}[10m]))
          / sum by (job, instance) (rate(memcached_commands_total{command="get"}[10m])) > 0.5
          and on (job, instance) rate(memcached_items_evicted_total[10m]) > 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} evicts, and misses {{ $value | humanizePercentage }} of gets"

      - alert: MemcachedSlowCommands
        expr: >
          histogram_quantile(0.99, sum by (job, instance, le)
          (rate(memcached_command_duration_seconds_bucket{command!="other"}[5m]))) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One command in a hundred takes over 10 ms on {{ $labels.instance }}"

      - alert: MemcachedClosesStalledClients
        expr: increase(memcached_connections_stalled_closed_total[5m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} closes clients because --buffer-memory is spent"

      - alert: MemcachedFlashFails
        expr: >
          increase(memcached_extstore_io_errors_total[10m]) > 0
          or increase(memcached_extstore_bad_checksums_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The flash file of {{ $labels.instance }} gives errors or damaged data"

      - alert: MemcachedLoginsFail
        expr: rate(memcached_login_errors_total[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Logins keep failing on {{ $labels.instance }}"

      - alert: MemcachedDeniesRequests
        expr: rate(memcached_access_denials_total[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A user keeps asking {{ $labels.instance }} for what was not granted"

      - alert: MemcachedFlushed
        expr: increase(memcached_commands_total{command="flush"}[5m]) > 0
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} was sent flush_all"

      - alert: MemcachedRestarted
        expr: resets(memcached_uptime_seconds[10m]) > 0
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} has restarted"
