# For every agent. By default Nomad looks for updates, Consul, Vault and cloud metadata services.
bind_addr            = "127.0.0.1"
disable_update_check = true

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

server {
  # A client that a test has killed is not to be given up on.
  heartbeat_grace = "1h"
}

client {
  servers           = ["127.0.0.1:4647"]
  network_interface = "lo"
  cni_path          = "/usr/lib/cni"
  max_kill_timeout  = "10m"

  # Room for a thousand small tasks on a small machine, whose disk may be nearly full.
  cpu_total_compute        = 100000
  memory_total_mb          = 400000
  disk_total_mb            = 1000000
  gc_max_allocs            = 5000
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100

  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }
}
