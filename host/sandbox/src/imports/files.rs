//! `wasi:filesystem`. Wasmtime confines a driver to the directories opened for it. Here its changes
//! also pass the gate, and a refusal names the grant.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use outrigger_runner::Call;
use wasmtime::component::{Linker, Resource};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemCtxView, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, ErrorCode, Host, HostDescriptor, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{
    DynOutputStream, FsError, FsResult, OutputStream, Pollable, StreamError, StreamResult,
};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::gate::{Gate, HostError};
use crate::grants;
use crate::instance::Instance;

/// The version that wasmtime-wasi links. Under any other name these would shadow nothing.
const TYPES: &str = "wasi:filesystem/types@0.2.12";
const PREOPENS: &str = "wasi:filesystem/preopens@0.2.12";

type Fd = Resource<Descriptor>;
type Answer<T> = Result<(Result<T, ErrorCode>,)>;

/// A deleted directory, which stays empty, opened as `/`. Without it a guest's libc would refuse
/// an ungranted path by itself, as if the file did not exist.
pub struct EmptyRoot(File);

impl EmptyRoot {
    pub fn new() -> Option<Self> {
        File::open(tempfile::tempdir().ok()?.path()).ok().map(Self)
    }
}

/// What a call may reach, and the path behind each of its descriptors.
pub struct Files {
    granted: BTreeMap<PathBuf, FsPerms>,
    paths: HashMap<u32, PathBuf>,
}

impl Files {
    pub fn preopen(wasi: &mut WasiCtxBuilder, call: &Call, root: Option<&EmptyRoot>) -> Self {
        let spec = call.task.as_ref().map(|task| task.spec());
        let own = spec.into_iter().flat_map(|spec| [spec.dir(), spec.shared_dir()]);
        let writable = call.grants.allow_write.iter().cloned().chain(own);
        let readable = call.grants.allow_read.iter().map(|dir| (dir.clone(), FsPerms::ReadOnly));
        let granted: BTreeMap<_, _> =
            readable.chain(writable.map(|dir| (dir, FsPerms::ReadWrite))).collect();
        for (dir, perms) in &granted {
            // One that has gone is no reason to fail the call: `destroy` still has work to do.
            let _ = wasi.preopened_dir(dir, dir.to_string_lossy(), *perms);
        }
        if let Some(EmptyRoot(root)) = root.filter(|_| !granted.contains_key(Path::new("/"))) {
            let _ = wasi.preopened_dir(
                format!("/proc/self/fd/{}", root.as_raw_fd()),
                "/",
                FsPerms::ReadOnly,
            );
        }
        Self { granted, paths: HashMap::new() }
    }

    fn path(&self, fd: &Fd, relative: &str) -> PathBuf {
        self.paths.get(&fd.rep()).cloned().unwrap_or_default().join(relative).components().collect()
    }

    /// If a grant is why `path` could not be used, says which one would do.
    fn denial(&self, path: &Path, wanted: FsPerms) -> Option<String> {
        let covers = |(dir, perms): (&PathBuf, &FsPerms)| {
            path.starts_with(dir) && (*perms == wanted || *perms == FsPerms::ReadWrite)
        };
        let verb = if wanted == FsPerms::ReadOnly { "read" } else { "write" };
        let dir = path.parent().filter(|_| !path.is_dir()).unwrap_or(path).to_string_lossy();
        let remedy = grants::remedy(verb, &dir);
        (!self.granted.iter().any(covers))
            .then(|| format!("the driver may not {verb} {}. {remedy}", path.display()))
    }
}

impl HostError for FsError {
    fn injected() -> Option<Self> {
        Some(ErrorCode::Io.into())
    }
}

impl Instance {
    /// Does `work`, which changes `path`.
    async fn change<T>(
        &mut self,
        name: &'static str,
        path: PathBuf,
        work: impl AsyncFnOnce(WasiFilesystemCtxView<'_>) -> FsResult<T>,
    ) -> Answer<T> {
        let gate = self.gate.clone();
        let result = gate.pass(name, path.display(), work(self.filesystem())).await?;
        self.answer(result, &path, FsPerms::ReadWrite)
    }

    fn answer<T>(&mut self, result: FsResult<T>, path: &Path, wanted: FsPerms) -> Answer<T> {
        let code = match result {
            Ok(value) => return Ok((Ok(value),)),
            Err(error) => self.filesystem().convert_error_code(error)?,
        };
        let Some(denial) = self.files.denial(path, wanted) else { return Ok((Err(code),)) };
        self.gate.note(denial);
        Ok((Err(ErrorCode::Access),))
    }

    async fn open(
        &mut self,
        (fd, how, relative, open, flags): (Fd, PathFlags, String, OpenFlags, DescriptorFlags),
    ) -> Answer<Fd> {
        let path = self.files.path(&fd, &relative);
        let creates = open.contains(OpenFlags::CREATE) || open.contains(OpenFlags::TRUNCATE);
        let answer = if creates || flags.contains(DescriptorFlags::WRITE) {
            let work = async move |mut files: WasiFilesystemCtxView<'_>| {
                files.open_at(fd, how, relative, open, flags).await
            };
            self.change("file.open", path.clone(), work).await?
        } else {
            let result = self.filesystem().open_at(fd, how, relative, open, flags).await;
            self.answer(result, &path, FsPerms::ReadOnly)?
        };
        if let (Ok(opened),) = &answer {
            self.files.paths.insert(opened.rep(), path);
        }
        Ok(answer)
    }

    fn gate_stream(
        &mut self,
        name: &'static str,
        path: PathBuf,
        stream: FsResult<Resource<DynOutputStream>>,
    ) -> Answer<Resource<DynOutputStream>> {
        // Grants were checked when the file was opened, so only an interceptor has a use for this.
        if let (Ok(stream), Some(_)) = (&stream, &self.gate.call.interceptor) {
            let slot = self.table.get_mut(stream)?;
            let file =
                std::mem::replace(slot, Box::new(wasmtime_wasi::p2::pipe::ClosedOutputStream));
            let (gate, path) = (self.gate.clone(), path.clone());
            *slot = Box::new(GatedStream {
                file,
                gate,
                name,
                path,
                unwritten: Vec::new(),
                failure: None,
            });
        }
        self.answer(stream, &path, FsPerms::ReadWrite)
    }
}

/// Replaces each function of `wasi:filesystem` that opens or changes something.
pub fn route_through_gate(linker: &mut Linker<Instance>) -> Result<()> {
    linker.allow_shadowing(true);
    linker.instance(PREOPENS)?.func_wrap("get-directories", |mut store, (): ()| {
        let instance: &mut Instance = store.data_mut();
        let dirs = preopens::Host::get_directories(&mut instance.filesystem())?;
        instance.files.paths.extend(dirs.iter().map(|(fd, path)| (fd.rep(), path.into())));
        Ok((dirs,))
    })?;

    let mut types = linker.instance(TYPES)?;
    /// `FUNCTION as NAME: METHOD(ARGUMENTS) at PATH`, where the path is relative to `fd`.
    macro_rules! gated {
        ($($wit:literal as $name:literal: $method:ident($($arg:ident: $type:ty),*) at $at:expr;)*) => {$(
            types.func_wrap_async(
                concat!("[method]descriptor.", $wit),
                |mut store: StoreContextMut<'_, Instance>, (fd, $($arg),*): (Fd, $($type),*)| {
                    Box::new(async move {
                        let path = store.data().files.path(&fd, $at);
                        let work = async move |mut files: WasiFilesystemCtxView<'_>| {
                            files.$method(fd, $($arg),*).await
                        };
                        store.data_mut().change($name, path, work).await
                    })
                },
            )?;
        )*};
    }
    gated! {
        "write" as "file.write": write(bytes: Vec<u8>, offset: u64) at "";
        "set-size" as "file.truncate": set_size(size: u64) at "";
        "create-directory-at" as "file.mkdir": create_directory_at(path: String) at &path;
        "remove-directory-at" as "file.rmdir": remove_directory_at(path: String) at &path;
        "unlink-file-at" as "file.unlink": unlink_file_at(path: String) at &path;
        "rename-at" as "file.rename": rename_at(from: String, dir: Fd, to: String) at &from;
        "symlink-at" as "file.symlink": symlink_at(target: String, path: String) at &path;
        "link-at" as "file.link": link_at(how: PathFlags, from: String, dir: Fd, to: String) at &from;
    }
    types.func_wrap_async("[method]descriptor.open-at", |mut store, arguments| {
        Box::new(async move { store.data_mut().open(arguments).await })
    })?;
    types.func_wrap(
        "[method]descriptor.write-via-stream",
        |mut store, (fd, offset): (Fd, u64)| {
            let instance: &mut Instance = store.data_mut();
            let (path, stream) =
                (instance.files.path(&fd, ""), instance.filesystem().write_via_stream(fd, offset));
            instance.gate_stream("file.write", path, stream)
        },
    )?;
    types.func_wrap("[method]descriptor.append-via-stream", |mut store, (fd,): (Fd,)| {
        let instance: &mut Instance = store.data_mut();
        let (path, stream) =
            (instance.files.path(&fd, ""), instance.filesystem().append_via_stream(fd));
        instance.gate_stream("file.append", path, stream)
    })?;
    linker.allow_shadowing(false);
    Ok(())
}

impl HostError for StreamError {
    fn injected() -> Option<Self> {
        Some(Self::LastOperationFailed(std::io::Error::from(rustix::io::Errno::IO).into()))
    }
}

/// A stream's `write` cannot wait, so the bytes pass the gate when the guest waits for them.
struct GatedStream {
    file: DynOutputStream,
    gate: Arc<Gate>,
    name: &'static str,
    path: PathBuf,
    unwritten: Vec<u8>,
    failure: Option<StreamError>,
}

#[async_trait::async_trait]
impl Pollable for GatedStream {
    async fn ready(&mut self) {
        if !self.unwritten.is_empty() {
            let write =
                self.file.blocking_write_and_flush(std::mem::take(&mut self.unwritten).into());
            match self.gate.pass(self.name, self.path.display(), write).await {
                Ok(written) => self.failure = written.err(),
                Err(crash) => self.failure = Some(StreamError::Trap(crash.into())),
            }
        }
    }
}

#[async_trait::async_trait]
impl OutputStream for GatedStream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.unwritten.extend(bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        match self.failure.take() {
            Some(failure) => Err(failure),
            None if self.unwritten.is_empty() => self.file.check_write(),
            None => Ok(0),
        }
    }

    async fn cancel(&mut self) {
        self.ready().await;
    }
}
