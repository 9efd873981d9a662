job "example" {
  type = "batch"

  group "example" {
    task "hello" {
      driver = "__NAME__"

      config {
        command = "/bin/echo"
        args    = ["hello from __NAME__"]
      }
    }
  }
}
