//! From a driver's `command` to a process that its grants allow.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use outrigger_keeper::{Account, Command};
use outrigger_model::grants::ANY;
use outrigger_model::{DriverError, TaskSpec};
use outrigger_runner::{Call, Task, inherited_env, make_executable};

use crate::convert::{bounded, keeper_error};
use crate::grants;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Each is a system call on a thread that other tasks need.
const MAX_PATH_ENTRIES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It takes its defaults from the call's task.
    OfTask,
    Helper,
}

/// The `command` resource, as the driver has filled it in.
#[derive(Default)]
pub struct Draft {
    pub program: String,
    pub args: Vec<String>,
    pub env: Option<Vec<(String, String)>>,
    pub cwd: Option<String>,
    pub user: Option<String>,
}

impl Draft {
    /// About how much of the host's memory it takes.
    pub fn bytes(&self) -> usize {
        let env = self.env.iter().flatten().flat_map(|(name, value)| [name, value]);
        let texts = [&self.program].into_iter().chain(&self.args).chain(env);
        texts.chain(&self.cwd).chain(&self.user).map(|text| text.len() + size_of::<String>()).sum()
    }

    /// The program and its arguments, for people.
    pub fn line(&self) -> String {
        let words: Vec<&str> =
            [&self.program].into_iter().chain(&self.args).map(|it| &**it).collect();
        bounded(words.join(" "))
    }

    /// Fills in the defaults and checks the grants.
    pub fn authorize(self, role: Role, call: &Call) -> Result<Command, DriverError> {
        let task = call.task.as_deref().map(Task::spec).filter(|_| role == Role::OfTask);
        let grants = &call.grants;
        let user = self.user.or_else(|| task?.user.clone()).filter(|user| !user.is_empty());
        let account = outrigger_keeper::account(user.as_deref()).map_err(keeper_error)?;
        let env = self.env.unwrap_or_else(|| default_env(task, user.as_ref().map(|_| &account)));
        let task_dir = task.map(TaskSpec::dir);
        let found = match find(&self.program, task_dir.as_deref(), &env) {
            // A driver that may run nothing need not learn which files the node has.
            Err(_) if grants.allow_spawn.is_empty() => PathBuf::from(&self.program),
            found => found?,
        };
        let program = if grants::allows_every_program(grants) {
            Ok(found.clone())
        } else {
            check_restricted(&found, &env, call)
        };
        let program = match (program, grants::check_user(grants, &account)) {
            (Ok(program), Ok(())) => program,
            // Both at once, so that the operator need not find them one by one.
            (Err(first), Err(second)) => {
                return Err(DriverError::Denied(format!("{first}. Also, {second}")));
            }
            (Err(why), _) | (_, Err(why)) => return Err(DriverError::Denied(why)),
        };
        if let Some((dir, Ok(within))) = task_dir.as_ref().map(|dir| (dir, found.strip_prefix(dir)))
        {
            // A link is left as it is. If the program is then not executable, the spawn says so.
            let _ = make_executable(dir, within);
        }
        let cwd = task_dir.unwrap_or_else(|| "/".into());
        let cwd = self.cwd.map_or_else(|| cwd.clone(), |given| cwd.join(given));
        // As it was found: a program behind a link may act on the name that it was called by.
        let argv = [found.display().to_string()].into_iter().chain(self.args).collect();
        Ok(Command { program, argv, env, cwd, user })
    }
}

/// The task's environment. What it inherited about the host's user gives way to the task's own.
fn default_env(task: Option<&TaskSpec>, user: Option<&Account>) -> Vec<(String, String)> {
    let own = |name: &str| match name {
        "USER" => Some(user?.name.clone()),
        "HOME" => Some(user?.home.as_ref()?.display().to_string()),
        _ => None,
    };
    let value = |name: &str, given: &String| {
        own(name)
            .filter(|_| std::env::var(name).as_ref() == Ok(given))
            .unwrap_or_else(|| given.clone())
    };
    task.iter()
        .flat_map(|task| &task.env)
        .map(|(name, given)| (name.clone(), value(name, given)))
        .collect()
}

/// Seeks a program in the task's `local`, the task's directory, then PATH.
fn find(
    name: &str,
    task_dir: Option<&Path>,
    env: &[(String, String)],
) -> Result<PathBuf, DriverError> {
    let missing = |where_sought: &str| {
        DriverError::Invalid(format!("the program {name:?} does not exist{where_sought}"))
    };
    if name.starts_with('/') {
        return match Path::new(name).try_exists() {
            Ok(false) => Err(missing("")),
            _ => Ok(name.into()),
        };
    }
    let of_task =
        task_dir.into_iter().flat_map(|dir| [dir.join("local").join(name), dir.join(name)]);
    if let Some(found) = of_task.into_iter().find(|path| path.is_file()) {
        return Ok(found);
    }
    if name.contains('/') {
        return Err(missing(" in the task's directory"));
    }
    let path = env.iter().rfind(|(key, _)| key == "PATH").map(|(_, path)| path.clone());
    let path =
        path.or_else(|| inherited_env().remove("PATH")).unwrap_or_else(|| DEFAULT_PATH.into());
    let is_executable = |file: &PathBuf| {
        file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let dirs = std::env::split_paths(&path).take(MAX_PATH_ENTRIES).filter(|dir| dir.is_absolute());
    dirs.map(|dir| dir.join(name))
        .find(is_executable)
        .ok_or_else(|| missing(&format!(" in PATH ({path})")))
}

/// For a driver that may run only some programs. Returns the resolved path, which is the one to
/// run, so that a link cannot be changed after the check.
fn check_restricted(
    found: &Path,
    env: &[(String, String)],
    call: &Call,
) -> Result<PathBuf, String> {
    let grants = &call.grants;
    let needs_any =
        |what: String| format!("{what} could run any code. {}", grants::remedy("spawn", ANY));
    let resolved = grants::resolve(found);
    // The driver could have written it, or made the link that names it.
    let holder = grants::resolve(found.parent().unwrap_or(found));
    let allocs = call.task.as_ref().and_then(|task| task.spec().alloc_dir.parent());
    let writable =
        call.allocs_dir.iter().chain(&grants.allow_write).map(PathBuf::as_path).chain(allocs);
    if writable
        .map(grants::resolve)
        .any(|dir| resolved.starts_with(&dir) || holder.starts_with(&dir))
    {
        return Err(needs_any(format!("{} is where the driver can write, and", found.display())));
    }
    let steers_loader =
        |name: &str| name.starts_with("LD_") || ["GCONV_PATH", "GLIBC_TUNABLES"].contains(&name);
    if let Some((name, _)) =
        env.iter().find(|(name, _)| steers_loader(name.split('=').next().unwrap_or(name)))
    {
        return Err(needs_any(format!("the variable {name}")));
    }
    grants::check_program(grants, &resolved)?;
    // A path that does not resolve could match a glob and still leave it, by `..`.
    found
        .canonicalize()
        .ok()
        .filter(|real| *real == resolved)
        .ok_or_else(|| format!("{} cannot be resolved", found.display()))
}
