//! What jobs and operators may set. The names are Nomad's.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

/// Runs a container with Docker or Podman.
#[derive(Deserialize, JsonSchema)]
pub struct Config {
    /// The image, such as "redis:7" or "registry.example.com/app@sha256:...".
    pub image: String,
    /// Replaces the image's command.
    pub command: Option<String>,
    /// Follow `command`, or replace the image's command if there is none.
    #[serde(default)]
    pub args: Vec<String>,
    /// Replaces the image's entrypoint.
    pub entrypoint: Option<Vec<String>>,
    /// The absolute path in the container to run in.
    pub work_dir: Option<String>,
    /// Labels of the group's ports to publish, for TCP and UDP.
    #[serde(default)]
    pub ports: Vec<String>,
    /// "bridge", "host", "none", "container:NAME", or the name of one of the engine's networks.
    pub network_mode: Option<String>,
    /// Each is "SOURCE:TARGET" or "SOURCE:TARGET:OPTIONS". A relative source is in the task's
    /// directory. One outside it and the shared directory needs the setting `volumes.enabled`.
    #[serde(default)]
    pub volumes: Vec<String>,
    /// Labels for the container.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// The container's host name.
    pub hostname: Option<String>,
    /// Runs the engine's init as process 1, to pass on signals and reap orphans.
    #[serde(default)]
    pub init: bool,
    /// Mounts the image read-only.
    #[serde(default)]
    pub readonly_rootfs: bool,
    /// Capabilities to add. Each needs the setting `allow_caps`.
    #[serde(default)]
    pub cap_add: Vec<String>,
    /// Capabilities to drop, or "all".
    #[serde(default)]
    pub cap_drop: Vec<String>,
    /// Resource limits by name, each "LIMIT" or "SOFT:HARD".
    #[serde(default)]
    pub ulimit: BTreeMap<String, String>,
    /// Pulls the image even if the engine has it.
    #[serde(default)]
    pub force_pull: bool,
    /// The login for the image's registry.
    pub auth: Option<Auth>,
    /// If a pull with `auth` fails, tries again without it.
    #[serde(default)]
    pub auth_soft_fail: bool,
    /// Gives the container all of the node's devices and capabilities. Needs `allow_privileged`.
    #[serde(default)]
    pub privileged: bool,
}

// No `Debug`, so that it cannot be printed.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Auth {
    /// The account's name.
    pub username: Option<String>,
    /// Its password or access token.
    pub password: Option<String>,
    /// Its email address, which few registries ask for.
    pub email: Option<String>,
    /// The registry's address. The default is the one in `image`.
    pub server_address: Option<String>,
}

/// What the operator allows jobs to do.
#[derive(Deserialize, JsonSchema)]
pub struct Settings {
    /// Allows `privileged`.
    #[serde(default)]
    pub allow_privileged: bool,
    /// The capabilities that `cap_add` may name, or "all".
    #[serde(default)]
    pub allow_caps: Vec<String>,
    /// What `volumes` may mount.
    #[serde(default)]
    pub volumes: VolumeSettings,
    /// How many MiB of each container's output the engine keeps, to be copied to the task's logs.
    #[serde(default = "default_log_buffer_mb")]
    #[schemars(range(min = 1))]
    pub log_buffer_mb: u32,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct VolumeSettings {
    /// Allows any path of the node as a source.
    #[serde(default)]
    pub enabled: bool,
}

fn default_log_buffer_mb() -> u32 {
    100
}

/// A job file often leaves a key empty to mean that it is not set.
pub fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|text| !text.is_empty())
}
