//! `driver-test.hcl`: how the crash test asks a driver for its two workloads.

use std::time::Duration;

use outrigger_model::Schema;
use serde_json::Value as Json;

use crate::block::Block;
use crate::error::{Error, Problem, Result};
use crate::eval::Evaluator;
use crate::section::{Form, Section};
use crate::{Source, syntax};

const CONFIG: &[Section] = &[Section::new("config", Form::Free, "")];

const FILE: Section = Section {
    blocks: &[
        Section { blocks: CONFIG, ..Section::new("runs_forever", Form::Single, "") },
        Section { blocks: CONFIG, ..Section::new("exits", Form::Single, "code") },
    ],
    ..Section::new("", Form::Single, "probe start_timeout")
};

#[derive(Clone, Debug)]
pub struct TestSpec {
    /// The `config` of a task that runs until it is stopped.
    pub runs_forever: Json,
    /// The `config` of a task that exits by itself, with `exit_code`.
    pub exits: Json,
    pub exit_code: i32,
    /// A program and its arguments. It prints a line for each thing that exists for `$TASK_ID`.
    pub probe: Option<Vec<String>>,
    /// How long `start` may take, if it is slow by design.
    pub start_timeout: Option<Duration>,
    source: Source,
    file: Block,
}

impl TestSpec {
    pub fn parse(source: Source) -> Result<Self, Error> {
        let file = syntax::read(&source, |body| {
            let file = Evaluator::new(source.text(), source.origin()).file(body)?;
            FILE.check(&file).map(|_| file)
        })?;
        Self::read(source.clone(), file).map_err(|problem| problem.render(&source))
    }

    /// Checks both configs against the driver's task schema.
    pub fn check_configs(&self, schema: &Schema) -> Result<(), Error> {
        for (name, config) in [("runs_forever", &self.runs_forever), ("exits", &self.exits)] {
            schema.check_unresolved(config).map_err(|mismatch| {
                let path = [vec![name.into(), "config".into()], mismatch.path].concat();
                let problem = Problem::new(mismatch.problem).at(self.file.locate(&path).0);
                Problem { hint: mismatch.hint, ..problem }.render(&self.source)
            })?;
        }
        Ok(())
    }

    fn read(source: Source, file: Block) -> Result<Self> {
        let workload = |name: &str| {
            let missing = || Problem::new(format!("the block `{name}` is missing"));
            let hint =
                format!("add it, with the `config` of a task that {}", name.replace('_', " "));
            file.child(name).ok_or_else(|| missing().hint(hint))
        };
        let config = |workload: &Block| -> Result<Json> {
            Ok(workload.child("config").map(Block::to_json).transpose()?.unwrap_or_default().into())
        };
        let (runs_forever, exits) = (workload("runs_forever")?, workload("exits")?);
        let exit_code = exits.number("code", 0..=255)?.ok_or_else(|| {
            exits
                .refuse("code", "`exits` needs `code`")
                .hint("give the one that the task exits with")
        })?;
        let probe = file.texts("probe")?;
        if probe.as_ref().is_some_and(Vec::is_empty) {
            let problem = file.refuse("probe", "`probe` names no program");
            return Err(problem.hint("give a program and its arguments, or remove it"));
        }
        let (runs_forever, exits) = (config(runs_forever)?, config(exits)?);
        let start_timeout = file.duration("start_timeout")?;
        Ok(Self { runs_forever, exits, exit_code, probe, start_timeout, source, file })
    }
}
