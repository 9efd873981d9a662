//! The drivers that come with the executable. They are components like any other.

use std::path::PathBuf;

use outrigger_model::Grants;
use outrigger_model::grants::{ANY, DriverOptions};
use outrigger_runner::{Builtin, Component};

const RAW_EXEC: &[u8] = include_bytes!(concat!(env!("COMPONENTS_DIR"), "/raw_exec.wasm"));
const DOCKER: &[u8] = include_bytes!(concat!(env!("COMPONENTS_DIR"), "/docker.wasm"));

const DOCKER_SOCKET: &str = "/var/run/docker.sock";

/// Each with the grants that it has unless the configuration says otherwise.
pub fn all() -> Vec<Builtin> {
    let builtin = |name: &str, bytes: &'static [u8], grants| Builtin {
        name: name.to_owned(),
        component: Component::new(bytes),
        defaults: DriverOptions { grants: Some(grants), settings: None },
    };
    let any = || vec![ANY.to_owned()];
    let allow_socket = [("docker".to_owned(), engine_socket())].into();
    vec![
        builtin(
            "raw_exec",
            RAW_EXEC,
            Grants { allow_spawn: any(), allow_user: any(), ..Grants::default() },
        ),
        builtin("docker", DOCKER, Grants { allow_socket, ..Grants::default() }),
    ]
}

/// `DOCKER_HOST` if it names a Unix socket, or else the first of the usual ones that exists.
fn engine_socket() -> PathBuf {
    let named = std::env::var("DOCKER_HOST").ok();
    let named = named.and_then(|host| Some(PathBuf::from(host.strip_prefix("unix://")?)));
    let rootless = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).into_iter();
    let rootless =
        rootless.flat_map(|dir| [dir.join("docker.sock"), dir.join("podman/podman.sock")]);
    let mut usual = rootless.chain([DOCKER_SOCKET.into(), "/run/podman/podman.sock".into()]);
    named
        .filter(|socket| socket.is_absolute())
        .or_else(|| usual.find(|socket| socket.is_absolute() && socket.exists()))
        .unwrap_or_else(|| DOCKER_SOCKET.into())
}
