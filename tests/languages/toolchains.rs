//! Builds after the first.

use std::fs;

use crate::project::{C, Folder, GO, RUST, fail, succeed};

#[test]
fn a_compile_error_is_shown_and_the_earlier_component_stays() {
    let folder = RUST.folder();
    let (source, built) = (folder.read("src/lib.rs"), fs::read(folder.path("driver.wasm")));
    folder.write("src/lib.rs", &format!("{source}\nconst BROKEN: u8 = no_such_name;"));
    let complaint = fail(&mut folder.outrigger(&["driver", "build"]));
    folder.write("src/lib.rs", &source);

    assert!(complaint.contains("cannot find value `no_such_name`"), "{complaint}");
    assert!(complaint.contains("driver.wasm is still the earlier one"), "{complaint}");
    assert!(fs::read(folder.path("driver.wasm")).ok() == Some(built.expect("it was built")));
}

#[test]
fn an_edit_reaches_the_component_even_after_the_folder_has_moved() {
    let mut folder = C.folder();
    let moved = folder.0.with_file_name("moved, with spaces");
    fs::rename(&folder.0, &moved).expect("it can be moved");
    *folder = Folder(moved);
    folder.write("src/driver.c", &folder.read("src/driver.c").replace("0.1.0", "0.2.0-edited"));

    assert_eq!(succeed(&mut folder.outrigger(&["driver", "build"])), "driver.wasm\n");
    let component = fs::read(folder.path("driver.wasm")).expect("it was built");
    assert!(String::from_utf8_lossy(&component).contains("0.2.0-edited"));
}

/// Serves the copy that the first build fetched, in the layout of a module proxy.
const MAKE_PROXY: &str = r#"
import pathlib, shutil, zipfile
module, copy = "go.bytecodealliance.org/pkg", pathlib.Path("build/pkg")
versions = pathlib.Path("../proxy", module, "@v")
versions.mkdir(parents=True)
shutil.copy(copy / "go.mod", versions / "v0.4.0.mod")
(versions / "v0.4.0.info").write_text('{"Version": "v0.4.0"}')
with zipfile.ZipFile(versions / "v0.4.0.zip", "w") as archive:
    for file in copy.rglob("*.*"):
        archive.write(file, f"{module}@v0.4.0/{file.relative_to(copy)}")
"#;

#[test]
fn go_uses_a_module_proxy_where_there_is_one() {
    let folder = GO.folder();
    assert!(!folder.read("go.mod").contains("replace"), "the fallback leaves go.mod alone");
    succeed(folder.command("python3").args(["-c", MAKE_PROXY]));

    let beside = |name| folder.0.with_file_name(name);
    let mut build = folder.outrigger(&["driver", "build"]);
    build.env("GOPROXY", format!("file://{}", beside("proxy").display()));
    build.env("GOMODCACHE", beside("modules")).env("GOFLAGS", "-modcacherw").env("GOSUMDB", "off");
    succeed(&mut build);
    assert!(folder.read("go.sum").contains("go.bytecodealliance.org/pkg v0.4.0 h1:"));
}
