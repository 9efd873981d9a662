//! A missing grant is a mistake on the command line, not a flaw of the driver.

use std::collections::BTreeSet;

use outrigger_model::text::escape;
use outrigger_runner::CallError;

use crate::case::Run;
use crate::lifecycle::Course;
use crate::stage::Halt;

/// How the sandbox's denials name the grant that would do.
const REMEDY: (&str, &str) = ("Grant it with ", ", or allow_");

pub(super) fn was_denied(run: &Run) -> bool {
    !denials(run).is_empty()
}

/// The message for recordings that failed for want of grants.
pub(super) fn missing(runs: &[Run]) -> Option<String> {
    let denials: BTreeSet<String> = runs.iter().flat_map(denials).collect();
    let flags = denials.iter().flat_map(|denial| denial.split(REMEDY.0).skip(1));
    let flags: BTreeSet<&str> =
        flags.filter_map(|rest| Some(rest.split_once(REMEDY.1)?.0)).collect();
    if flags.is_empty() {
        return None;
    }
    // Only the author knows whether a host name stands for a socket, and for which.
    let advice = match denials.iter().find(|denial| denial.contains("--allow-socket")) {
        Some(denial) => escape(denial).into_owned(),
        None => escape(&Vec::from_iter(flags).join(" ")).into_owned(),
    };
    Some(format!(
        "the driver lacks grants that the spec's workloads need. Add to the command:\n\n  {advice}"
    ))
}

fn denials(run: &Run) -> Vec<String> {
    if !matches!(run.halt, Halt::Broken(_)) || run.case.lifecycle.course == Course::Refused {
        return Vec::new();
    }
    let of_host_calls = run.journal.passages().filter_map(|passage| passage.error.clone());
    let answers = run.journal.calls.iter().filter_map(|call| call.answer()?.as_ref().err());
    let errors = of_host_calls.chain(answers.map(CallError::to_string));
    errors.filter(|error| error.contains(REMEDY.0)).collect()
}
