variable "ports" {
  type    = map(number)
  default = { http = 8080, admin = 0 }

  validation {
    condition     = length([for port in values(var.ports) : port if port < 0]) == 0
    error_message = "A port cannot be negative."
  }
}

variables {
  greeting = "Grüße, 世界"
}

locals {
  memory = local.base * 2 // Defined below.
  base   = 32
}

/* A block comment with a "quote and a {brace. */
job "everything" {
  type        = "batch"
  namespace   = "default"
  datacenters = ["dc1"]
  meta        = { "team.name" = "ops" }

  periodic {
    crons            = ["*/15 * * * *", "@daily"]
    time_zone        = "UTC"
    prohibit_overlap = true
  }

  constraint {
    attribute = "${attr.kernel.version}"
    version   = ">= 5.0"
  }

  reschedule {
    attempts = 4
    interval = "1h"
  }

  group "app" {
    count          = 2
    shutdown_delay = "1s"

    network {
      mode = "host"

      dynamic "port" {
        for_each = var.ports
        labels   = [port.key]

        content {
          static = port.value
          to     = port.key == "admin" ? 9000 : 0
        }
      }
    }

    restart {
      attempts = 5
      mode     = "delay"
    }

    reschedule {
      delay          = "10s"
      delay_function = "fibonacci"
      max_delay      = "2m"
    }

    task "main" {
      driver         = "raw_exec"
      user           = "nobody"
      kill_signal    = "SIGTERM"
      kill_timeout   = "1m30s"
      shutdown_delay = "250ms"

      config {
        command = "/bin/sh"
        args    = ["${NOMAD_TASK_DIR}/main.sh", format("--port=%s", "${NOMAD_PORT_http}")]

        mount {
          target = "/data"
        }
      }

      env {
        GREETING = var.greeting
        WORKERS  = max(2, 4)
      }

      constraint {
        attribute = meta.rack
        operator  = "is_set"
      }

      restart {
        delay = "1s"
      }

      resources {
        cpu    = 250
        memory = local.memory
      }

      logs {
        max_files     = 3
        max_file_size = 1
      }

      template {
        destination = "local/main.sh"
        perms       = "755"
        data        = <<-SCRIPT
          %{for name in keys(var.ports)}echo ${name}; %{endfor}
          if true; then
            echo "$${GREETING:-none} on {{ env "NOMAD_ADDR_http" }}"
          fi
        SCRIPT
      }

      template {
        destination = "secrets/env"
        data        = "INDEX={{ env `NOMAD_ALLOC_INDEX` }}\n"
        env         = true
      }
    }
  }
}
