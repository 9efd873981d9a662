//! Each template passes its language's formatter, linter and type checker.

use crate::project::{C, Folder, GO, JS, PYTHON, RUST, fail, succeed};

/// Proves that `check` looks at `file`: it must object once `right` has become `wrong`.
#[track_caller]
fn notices(folder: &Folder, check: &str, file: &str, (right, wrong): (&str, &str)) -> String {
    let source = folder.read(file);
    assert!(source.contains(right), "{file} lacks {right:?}");
    folder.write(file, &source.replacen(right, wrong, 1));
    let complaint = fail(&mut folder.shell(check));
    folder.write(file, &source);
    complaint
}

#[test]
fn rust() {
    let clippy = "cargo clippy --release --target wasm32-wasip2 -- -D warnings";
    succeed(&mut RUST.folder().shell(&format!("cargo fmt --check; {clippy}")));
}

#[test]
fn python() {
    let folder = PYTHON.folder();
    succeed(&mut folder.shell(
        ".venv/bin/pip install -r requirements-dev.txt
         .venv/bin/ruff format --check src; .venv/bin/ruff check src; .venv/bin/mypy",
    ));
    let flaw = ("process.kill(task, name)", "process.kill(name, task)");
    let complaint = notices(&folder, ".venv/bin/mypy", "src/app.py", flaw);
    assert!(complaint.contains("[arg-type]"), "{complaint}");
}

#[test]
fn js() {
    let folder = JS.folder();
    succeed(&mut folder.shell("npm run lint; npm run typecheck"));
    let flaw = ("kill(task, name)", "kill(name, task)");
    let complaint = notices(&folder, "npm run typecheck", "src/driver.js", flaw);
    assert!(complaint.contains("is not assignable to parameter of type 'Task'"), "{complaint}");
}

#[test]
fn c() {
    let folder = C.folder();
    succeed(&mut folder.shell("make lint"));
    let flaw = ("*config = (config_t){0};", "int unused;");
    let complaint = notices(&folder, "make lint", "src/driver.c", flaw);
    assert!(complaint.contains("unused variable"), "{complaint}");
}

#[test]
fn go() {
    let folder = GO.folder();
    // The generated bindings convert pointers in ways that vet objects to.
    let ours = ". ./internal/... ./exports/export_...";
    let vet = format!("GOOS=wasip1 GOARCH=wasm go vet -modfile=build/offline.mod {ours}");
    succeed(&mut folder.shell(&vet));
    assert_eq!(succeed(&mut folder.shell("gofmt -l main.go internal exports/export_*")), "");
}
