# For `promtool test rules`. In each test the instance `bad` must fire and `good` must not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{instance="bad", job="nvmeof"}', values: 1x20 0x10 }
      - { series: 'up{instance="good", job="nvmeof"}', values: 1x29 0 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofServerDown
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "bad", job: "nvmeof" }
            exp_annotations:
              summary: "Prometheus cannot reach the server on bad. See `systemctl status reference-server`."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_uptime_seconds{instance="bad"}', values: 0+60x20 5 60 5 60 5+60x6 }
      - { series: 'nvmeof_uptime_seconds{instance="good"}', values: 0+60x20 5+60x9 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofServerRestarting
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "bad" }
            exp_annotations:
              summary: "The server on bad keeps restarting. See `journalctl -u reference-server`."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_port_up{instance="bad", port="tcp://192.0.2.1:4420"}', values: 1x20 0x10 }
      - { series: 'nvmeof_port_up{instance="good", port="tcp://192.0.2.1:4420"}', values: 1x28 0 0 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofPortDown
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "bad", port: "tcp://192.0.2.1:4420" }
            exp_annotations:
              summary: "tcp://192.0.2.1:4420 is not listening. `reference-server status` says why."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_namespace_down{instance="bad", subsystem="disks", nsid="1", backend="/dev/sdb", cause="missing"}', values: _x30 1 }
      - { series: 'nvmeof_namespace_down{instance="bad", subsystem="disks", nsid="2", backend="/dev/sdb", cause="removing"}', values: 1x30 }
      - { series: 'nvmeof_namespace_down{instance="good", subsystem="disks", nsid="1", backend="/dev/sdb", cause="missing"}', values: 1x28 stale }
      - { series: 'nvmeof_namespace_down{instance="good", subsystem="disks", nsid="2", backend="/dev/sdb", cause="stalled"}', values: _x30 1 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofNamespaceDown
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "bad", subsystem: "disks", nsid: "1", backend: "/dev/sdb", cause: "missing" }
            exp_annotations:
              summary: "Namespace 1 of disks (/dev/sdb) is down: missing. `reference-server status` says more."
      - eval_time: 30m
        alertname: NvmeofNamespaceStalled
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "bad", subsystem: "disks", nsid: "2", backend: "/dev/sdb", cause: "removing" }
            exp_annotations:
              summary: "Namespace 2 of disks (/dev/sdb) waits for its storage: removing. See the kernel's log."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_namespace_lost_write_hosts{instance="bad", subsystem="disks", nsid="1"}', values: 0x29 1 }
      - { series: 'nvmeof_namespace_lost_write_hosts{instance="good", subsystem="disks", nsid="1"}', values: 1x29 0 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofWritesLost
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "bad", subsystem: "disks", nsid: "1" }
            exp_annotations:
              summary: "Namespace 1 of disks may have lost writes. `reference-server status` says whose."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_errors_total{instance="bad", kind="storage"}', values: 0x28 1 1 }
      - { series: 'nvmeof_errors_total{instance="good", kind="storage"}', values: 0 7x29 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofStorageErrors
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "bad", kind: "storage" }
            exp_annotations:
              summary: "A disk behind bad has failed or is full. See the server's and the kernel's logs."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_errors_total{instance="bad", kind="digest"}', values: 0x20 1x9 }
      - { series: 'nvmeof_errors_total{instance="good", kind="digest"}', values: 0 1x29 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofDataDamagedInTransit
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "bad", kind: "digest" }
            exp_annotations:
              summary: "Data reached bad with a wrong digest, and was refused. Check cards, cables and switches."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_errors_total{instance="bad", kind="keep_alive"}', values: 0x25 1x4 }
      - { series: 'nvmeof_errors_total{instance="good", kind="keep_alive"}', values: 0 1x29 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofHostsCutOff
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "bad", kind: "keep_alive" }
            exp_annotations:
              summary: "A host of bad went silent (keep_alive). The server's log names it; run `nvmeof doctor` there."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_errors_total{instance="bad", kind="authentication"}', values: 0+6x30 }
      - { series: 'nvmeof_errors_total{instance="good", kind="authentication"}', values: 0x25 2x4 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofHostsTurnedAway
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "bad", kind: "authentication" }
            exp_annotations:
              summary: "bad keeps turning connections away (authentication). The server's log says whose."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_io_latency_seconds_bucket{instance="bad", subsystem="s", nsid="1", op="read", le="0.065536"}', values: 0+900x30 }
      - { series: 'nvmeof_io_latency_seconds_bucket{instance="bad", subsystem="s", nsid="1", op="read", le="0.262144"}', values: 0+1000x30 }
      - { series: 'nvmeof_io_latency_seconds_bucket{instance="bad", subsystem="s", nsid="1", op="read", le="+Inf"}', values: 0+1000x30 }
      - { series: 'nvmeof_io_latency_seconds_bucket{instance="good", subsystem="s", nsid="1", op="read", le="0.065536"}', values: 0+995x30 }
      - { series: 'nvmeof_io_latency_seconds_bucket{instance="good", subsystem="s", nsid="1", op="read", le="0.262144"}', values: 0+1000x30 }
      - { series: 'nvmeof_io_latency_seconds_bucket{instance="good", subsystem="s", nsid="1", op="read", le="+Inf"}', values: 0+1000x30 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofSlowIo
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "bad", subsystem: "s", nsid: "1" }
            exp_annotations:
              summary: "One in a hundred reads and writes of namespace 1 of s takes over 100 ms."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_buffer_wait_seconds_total{instance="bad"}', values: 0+120x30 }
      - { series: 'nvmeof_buffer_wait_seconds_total{instance="good"}', values: 0+6x30 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofBuffersShort
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "bad" }
            exp_annotations:
              summary: "Commands on bad keep waiting for buffers. If the disks are not the limit, raise worker_memory and connection_memory."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_rdma_port_active{instance="bad", device="mlx5_0", port="1"}', values: 1x20 0x9 }
      - { series: 'nvmeof_rdma_port_active{instance="good", device="mlx5_0", port="1"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofRdmaLinkDown
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "bad", device: "mlx5_0", port: "1" }
            exp_annotations:
              summary: "Port 1 of mlx5_0 was active, and no longer is. Run `nvmeof doctor`."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_rdma_port_rate_bytes_per_second{instance="bad", device="mlx5_0", port="1"}', values: 100x12 25x17 }
      - { series: 'nvmeof_rdma_port_active{instance="bad", device="mlx5_0", port="1"}', values: 1x30 }
      - { series: 'nvmeof_rdma_port_rate_bytes_per_second{instance="good", device="mlx5_0", port="1"}', values: 100x12 25x17 }
      - { series: 'nvmeof_rdma_port_active{instance="good", device="mlx5_0", port="1"}', values: 0x12 1x17 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofRdmaLinkSlower
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "bad", device: "mlx5_0", port: "1" }
            exp_annotations:
              summary: "Port 1 of mlx5_0 has come back at a lower rate. Check its cable."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_rdma_port_errors_total{instance="bad", device="mlx5_0", port="1", counter="symbol_error"}', values: 0+1x30 }
      - { series: 'nvmeof_rdma_port_errors_total{instance="good", device="mlx5_0", port="1", counter="symbol_error"}', values: 0x26 9x3 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofRdmaErrorsRising
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "bad", device: "mlx5_0", port: "1", counter: "symbol_error" }
            exp_annotations:
              summary: "symbol_error keeps rising on port 1 of mlx5_0. Run `nvmeof doctor`."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_pool_up{pool="gone"}', values: 0x30 }
      - { series: 'nvmeof_pool_up{pool="full"}', values: 1x30 }
      - { series: 'nvmeof_pool_size_bytes{pool="full"}', values: 1000x30 }
      - { series: 'nvmeof_pool_free_bytes{pool="full"}', values: 90x30 }
      - { series: 'nvmeof_pool_size_bytes{pool="filling"}', values: 1000x30 }
      - { series: 'nvmeof_pool_free_bytes{pool="filling"}', values: 400-5x30 }
      - { series: 'nvmeof_pool_size_bytes{pool="roomy"}', values: 1000x30 }
      - { series: 'nvmeof_pool_free_bytes{pool="roomy"}', values: 900-5x30 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofPoolDown
        exp_alerts:
          - exp_labels: { severity: "warning", pool: "gone" }
            exp_annotations:
              summary: "Pool gone cannot be read. `reference-server status` says why."
      - eval_time: 30m
        alertname: NvmeofPoolNearlyFull
        exp_alerts:
          - exp_labels: { severity: "critical", pool: "full" }
            exp_annotations:
              summary: "Pool full has under 10% free, and writes fail when it is full. See `reference-server volume list`."
      - eval_time: 30m
        alertname: NvmeofPoolFillingUp
        exp_alerts:
          - exp_labels: { severity: "warning", pool: "filling" }
            exp_annotations:
              summary: "At this rate pool filling is full within four hours. See `reference-server volume list`."

  - interval: 1m
    input_series:
      - { series: 'nvmeof_namespace_size_bytes{subsystem="lab", nsid="1"}', values: 500x30 }
      - { series: 'nvmeof_file_allocated_bytes{subsystem="lab", nsid="1"}', values: 100x30 }
      - { series: 'nvmeof_file_system_size_bytes{subsystem="lab", nsid="1"}', values: 1000x30 }
      - { series: 'nvmeof_file_system_free_bytes{subsystem="lab", nsid="1"}', values: 90x30 }
      - { series: 'nvmeof_namespace_size_bytes{subsystem="lab", nsid="2"}', values: 500x30 }
      - { series: 'nvmeof_file_allocated_bytes{subsystem="lab", nsid="2"}', values: 500x30 }
      - { series: 'nvmeof_file_system_size_bytes{subsystem="lab", nsid="2"}', values: 1000x30 }
      - { series: 'nvmeof_file_system_free_bytes{subsystem="lab", nsid="2"}', values: 90x30 }
    alert_rule_test:
      - eval_time: 30m
        alertname: NvmeofFileSystemNearlyFull
        exp_alerts:
          - exp_labels: { severity: "critical", subsystem: "lab", nsid: "1" }
            exp_annotations:
              summary: "Namespace 1 of lab is a sparse file whose file system has under 10% free."
