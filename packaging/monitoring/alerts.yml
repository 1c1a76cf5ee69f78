# Prometheus alert rules for reference-server. The thresholds are starting points.
groups:
  - name: nvmeof
    rules:
      # The only rule that depends on the name of the scrape job.
      - alert: NvmeofServerDown
        expr: up{job="nvmeof"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus cannot reach the server on {{ $labels.instance }}. See `systemctl status reference-server`."

      - alert: NvmeofServerRestarting
        expr: resets(nvmeof_uptime_seconds[15m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "The server on {{ $labels.instance }} keeps restarting. See `journalctl -u reference-server`."

      - alert: NvmeofPortDown
        expr: nvmeof_port_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.port }} is not listening. `reference-server status` says why."

      - alert: NvmeofNamespaceDown
        expr: nvmeof_namespace_down{cause!~"stalled|removing"}
        labels: { severity: critical }
        annotations:
          summary: "Namespace {{ $labels.nsid }} of {{ $labels.subsystem }} ({{ $labels.backend }}) is down: {{ $labels.cause }}. `reference-server status` says more."

      # A healthy disk passes through these states when it is added or removed.
      - alert: NvmeofNamespaceStalled
        expr: nvmeof_namespace_down{cause=~"stalled|removing"}
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Namespace {{ $labels.nsid }} of {{ $labels.subsystem }} ({{ $labels.backend }}) waits for its storage: {{ $labels.cause }}. See the kernel's log."

      - alert: NvmeofWritesLost
        expr: nvmeof_namespace_lost_write_hosts > 0
        labels: { severity: critical }
        annotations:
          summary: "Namespace {{ $labels.nsid }} of {{ $labels.subsystem }} may have lost writes. `reference-server status` says whose."

      - alert: NvmeofPoolDown
        expr: nvmeof_pool_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Pool {{ $labels.pool }} cannot be read. `reference-server status` says why."

      - alert: NvmeofPoolNearlyFull
        expr: nvmeof_pool_free_bytes < 0.1 * nvmeof_pool_size_bytes
        labels: { severity: critical }
        annotations:
          summary: "Pool {{ $labels.pool }} has under 10% free, and writes fail when it is full. See `reference-server volume list`."

      - alert: NvmeofPoolFillingUp
        expr: predict_linear(nvmeof_pool_free_bytes[30m], 4 * 3600) < 0 and nvmeof_pool_free_bytes < 0.4 * nvmeof_pool_size_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "At this rate pool {{ $labels.pool }} is full within four hours. See `reference-server volume list`."

      # A file that has all its space, or has room for the rest, never fires this.
      - alert: NvmeofFileSystemNearlyFull
        expr: nvmeof_file_system_free_bytes < 0.1 * nvmeof_file_system_size_bytes and nvmeof_file_system_free_bytes < nvmeof_namespace_size_bytes - nvmeof_file_allocated_bytes
        labels: { severity: critical }
        annotations:
          summary: "Namespace {{ $labels.nsid }} of {{ $labels.subsystem }} is a sparse file whose file system has under 10% free."

      - alert: NvmeofStorageErrors
        expr: increase(nvmeof_errors_total{kind="storage"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A disk behind {{ $labels.instance }} has failed or is full. See the server's and the kernel's logs."

      - alert: NvmeofDataDamagedInTransit
        expr: increase(nvmeof_errors_total{kind="digest"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Data reached {{ $labels.instance }} with a wrong digest, and was refused. Check cards, cables and switches."

      - alert: NvmeofHostsCutOff
        expr: increase(nvmeof_errors_total{kind=~"keep_alive|stall"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A host of {{ $labels.instance }} went silent ({{ $labels.kind }}). The server's log names it; run `nvmeof doctor` there."

      - alert: NvmeofHostsTurnedAway
        expr: increase(nvmeof_errors_total{kind=~"refused|authentication|handshake|overload"}[10m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps turning connections away ({{ $labels.kind }}). The server's log says whose."

      - alert: NvmeofSlowIo
        expr: histogram_quantile(0.99, sum by (instance, subsystem, nsid, le) (rate(nvmeof_io_latency_seconds_bucket{op=~"read|write"}[5m]))) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One in a hundred reads and writes of namespace {{ $labels.nsid }} of {{ $labels.subsystem }} takes over 100 ms."

      # On average, more than one command is waiting.
      - alert: NvmeofBuffersShort
        expr: rate(nvmeof_buffer_wait_seconds_total[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Commands on {{ $labels.instance }} keep waiting for buffers. If the disks are not the limit, raise worker_memory and connection_memory."

      # A port that has no cable never fires this.
      - alert: NvmeofRdmaLinkDown
        expr: nvmeof_rdma_port_active == 0 and max_over_time(nvmeof_rdma_port_active[1d]) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.device }} was active, and no longer is. Run `nvmeof doctor`."

      - alert: NvmeofRdmaLinkSlower
        expr: nvmeof_rdma_port_rate_bytes_per_second < max_over_time((nvmeof_rdma_port_rate_bytes_per_second and nvmeof_rdma_port_active == 1)[1d:5m]) and nvmeof_rdma_port_active == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.device }} has come back at a lower rate. Check its cable."

      - alert: NvmeofRdmaErrorsRising
        expr: increase(nvmeof_rdma_port_errors_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.counter }} keeps rising on port {{ $labels.port }} of {{ $labels.device }}. Run `nvmeof doctor`."
