// The __NAME__ driver: runs a task as a process on the node.
package main

import _ "example.com/driver/exports/wit_exports"

// The host calls the exports, and never this.
func main() {}
