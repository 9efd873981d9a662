# A service: two web servers, each on a port of its own. It needs python3.
#   outrigger job run examples/jobs/web.nomad.hcl
#   outrigger task list --job web

job "web" {
  group "site" {
    count = 2

    network {
      port "http" {}
    }

    restart {
      attempts = 3
      interval = "1m"
      delay    = "2s"
      mode     = "delay"
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = "python3"
        args = [
          "-u", "-m", "http.server", "${NOMAD_PORT_http}",
          "--bind", "127.0.0.1",
          "--directory", "${NOMAD_TASK_DIR}",
        ]
      }

      template {
        destination = "local/index.html"
        data        = <<-HTML
          <h1>Server {{ env "NOMAD_ALLOC_INDEX" }}</h1>
          <p>On port {{ env "NOMAD_PORT_http" }} of {{ env "node.unique.name" }}.</p>
        HTML
      }

      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
