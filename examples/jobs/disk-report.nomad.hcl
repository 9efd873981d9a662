# A periodic job: every minute it logs how full a file system is.
#   outrigger job run examples/jobs/disk-report.nomad.hcl --var path=/var

variable "path" {
  default = "/"
}

job "disk-report" {
  type = "batch"

  periodic {
    crons            = ["* * * * *"]
    time_zone        = "UTC"
    prohibit_overlap = true
  }

  group "report" {
    task "df" {
      driver = "raw_exec"

      env {
        TARGET = var.path
      }

      config {
        command = "/bin/sh"
        args    = ["${NOMAD_TASK_DIR}/report.sh"]
      }

      # `$${` is how a job file spells the shell's `${`.
      template {
        destination = "local/report.sh"
        data        = <<-SCRIPT
          date
          df -h "$${TARGET:-/}"
        SCRIPT
      }
    }
  }
}
