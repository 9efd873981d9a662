//! Job files, built from parts.

use std::fmt;

/// A job of one group, named "group". Unless told to, it neither restarts nor reschedules.
#[derive(Clone, Debug)]
pub struct Job {
    name: String,
    kind: &'static str,
    lines: String,
    group_lines: String,
    restart: String,
    reschedule: Option<String>,
    tasks: Vec<Task>,
}

impl Job {
    pub fn batch(name: &str, task: Task) -> Self {
        Self::new(name, "batch", task)
    }

    pub fn service(name: &str, task: Task) -> Self {
        Self::new(name, "service", task)
    }

    pub fn system(name: &str, task: Task) -> Self {
        Self { reschedule: None, ..Self::new(name, "system", task) }
    }

    fn new(name: &str, kind: &'static str, task: Task) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            lines: String::new(),
            group_lines: String::new(),
            restart: "attempts = 0\nmode = \"fail\"".to_owned(),
            reschedule: Some("attempts = 0\nunlimited = false".to_owned()),
            tasks: vec![task],
        }
    }

    /// Adds HCL to the `job` block.
    #[must_use]
    pub fn with(mut self, hcl: &str) -> Self {
        self.lines += &format!("{hcl}\n");
        self
    }

    /// Adds HCL to the `group` block.
    #[must_use]
    pub fn in_group(mut self, hcl: &str) -> Self {
        self.group_lines += &format!("{hcl}\n");
        self
    }

    #[must_use]
    pub fn count(self, count: u32) -> Self {
        self.in_group(&format!("count = {count}"))
    }

    /// Restarts each task this many times, with next to no delay, and then fails.
    #[must_use]
    pub fn restarts(self, attempts: u32) -> Self {
        let rest = "delay = \"10ms\"\ninterval = \"24h\"\nmode = \"fail\"";
        self.restart(&format!("attempts = {attempts}\n{rest}"))
    }

    /// Replaces the inside of the `restart` block.
    #[must_use]
    pub fn restart(self, hcl: &str) -> Self {
        Self { restart: hcl.to_owned(), ..self }
    }

    /// Replaces the inside of the `reschedule` block.
    #[must_use]
    pub fn reschedule(self, hcl: &str) -> Self {
        Self { reschedule: Some(hcl.to_owned()), ..self }
    }

    /// Adds a task to the group.
    #[must_use]
    pub fn and(mut self, task: Task) -> Self {
        self.tasks.push(task);
        self
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, kind, lines, group_lines, restart, reschedule, tasks } = self;
        writeln!(f, "job {} {{\ntype = \"{kind}\"\n{lines}group \"group\" {{", quote(name))?;
        writeln!(f, "{group_lines}restart {{\n{restart}\n}}")?;
        reschedule.iter().try_for_each(|it| writeln!(f, "reschedule {{\n{it}\n}}"))?;
        tasks.iter().try_for_each(|task| task.fmt(f))?;
        writeln!(f, "}}\n}}")
    }
}

/// Named "main", for `raw_exec`, unless told otherwise.
#[derive(Clone, Debug)]
pub struct Task {
    name: String,
    driver: String,
    config: String,
    lines: String,
}

impl Task {
    /// With an empty `config`.
    pub fn new(driver: &str) -> Self {
        let (config, lines) = Default::default();
        Self { name: "main".to_owned(), driver: driver.to_owned(), config, lines }
    }

    pub fn command(program: &str, args: &[&str]) -> Self {
        let args: Vec<String> = args.iter().map(|arg| quote(arg)).collect();
        let task = Self::new("raw_exec").set("command", program);
        task.in_config(&format!("args = [{}]", args.join(", ")))
    }

    /// Runs `script` in `/bin/sh`. Write `$X` in it: the host takes `${X}` for its own.
    pub fn shell(script: &str) -> Self {
        Self::command("/bin/sh", &["-c", script])
    }

    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    #[must_use]
    pub fn driver(self, driver: &str) -> Self {
        Self { driver: driver.to_owned(), ..self }
    }

    /// Hands it to the `unruly` driver, which is to do `actions` in `call`.
    #[must_use]
    pub fn unruly(self, call: &str, actions: &str) -> Self {
        self.driver("unruly").set(call, actions)
    }

    /// Sets a key of `config` to a string.
    #[must_use]
    pub fn set(self, key: &str, value: &str) -> Self {
        self.in_config(&format!("{key} = {}", quote(value)))
    }

    /// Adds HCL to the `config` block.
    #[must_use]
    pub fn in_config(mut self, hcl: &str) -> Self {
        self.config += &format!("{hcl}\n");
        self
    }

    /// Adds HCL to the `task` block.
    #[must_use]
    pub fn with(mut self, hcl: &str) -> Self {
        self.lines += &format!("{hcl}\n");
        self
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, driver) = (quote(&self.name), quote(&self.driver));
        let Self { config, lines, .. } = self;
        writeln!(f, "task {name} {{\ndriver = {driver}\n{lines}config {{\n{config}}}\n}}")
    }
}

/// An HCL string. A `${...}` in it is left to be interpolated.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace("%{", "%%{")
}
