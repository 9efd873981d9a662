job "example" {
  type = "batch"

  group "example" {
    # While you write the driver, one failure is enough.
    restart {
      attempts = 0
    }

    reschedule {
      attempts = 0
    }

    task "hello" {
      driver = "__NAME__"

      config {
        command = "/bin/echo"
        args    = ["hello from __NAME__"]
      }
    }
  }
}
