# A batch job: it greets someone, and ends.
#   outrigger run examples/jobs/hello.nomad.hcl --var name=you

variable "name" {
  type    = string
  default = "world"
}

job "hello" {
  type = "batch"

  group "hello" {
    task "greet" {
      driver = "raw_exec"

      config {
        command = "/bin/echo"
        args    = ["Hello, ${var.name}, from ${NOMAD_ALLOC_NAME} on ${attr.kernel.name}."]
      }
    }
  }
}
