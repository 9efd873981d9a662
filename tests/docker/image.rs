//! The image that the tests run, made from this machine's static busybox.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::engine::output;

/// As `drivers/docker/driver-test.hcl` names it.
pub const NAME: &str = "busybox:1";

/// Writes it as `docker save` would, and returns the file.
pub fn build(dir: &Path) -> PathBuf {
    let (root, archive) = (dir.join("root"), dir.join("archive"));
    let bin = root.join("bin");
    for dir in [&bin, &archive] {
        fs::create_dir_all(dir).unwrap();
    }
    let busybox = output(Command::new("sh").args(["-c", "command -v busybox"]));
    fs::copy(busybox.trim(), bin.join("busybox")).unwrap();
    for applet in output(Command::new("busybox").arg("--list")).lines() {
        if applet != "busybox" {
            symlink("busybox", bin.join(applet)).unwrap();
        }
    }
    let layer = archive.join("layer.tar");
    pack(&root, &["bin"], &layer);
    let digest = output(Command::new("sha256sum").arg(&layer));

    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "created": "2020-01-01T00:00:00Z",
        "config": {
            "Env": ["PATH=/bin"],
            "Cmd": ["echo", "the image's own command"],
            "StopSignal": "SIGUSR1",
        },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])] },
    });
    let tag = format!("docker.io/library/{NAME}");
    let manifest = json!([{ "Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"] }]);
    fs::write(archive.join("config.json"), config.to_string()).unwrap();
    fs::write(archive.join("manifest.json"), manifest.to_string()).unwrap();
    let file = dir.join("image.tar");
    pack(&archive, &["config.json", "manifest.json", "layer.tar"], &file);
    file
}

fn pack(dir: &Path, names: &[&str], file: &Path) {
    output(Command::new("tar").arg("-cf").arg(file).arg("-C").arg(dir).args(names));
}
