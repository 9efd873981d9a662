//! HCL's expressions and Nomad's functions.

use serde_json::{Value, json};

use super::*;

/// Each expression with its value.
pub fn cases() -> impl Iterator<Item = (String, Value)> {
    let lines = include_str!("expressions.txt").lines();
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let (expression, value) = line.rsplit_once("=>").unwrap();
        (expression.trim().replace('⏎', "\n"), serde_json::from_str(value).unwrap())
    })
}

#[test]
fn expressions_have_the_values_that_nomad_gives_them() {
    for (expression, expected) in cases() {
        let file = parse(with_value(&expression)).unwrap();
        assert_eq!(only_task(&file).config["value"], expected, "{expression}");
    }
}

#[test]
fn a_bad_expression_says_why() {
    for (expression, expected) in [
        ("1 / 0", "division by zero"),
        ("1e308 * 10", "not a finite number"),
        ("[1][1]", "index 1 is outside a list of 1"),
        ("{ port = 1 }.prot", "did you mean `port`?"),
        ("\"a${null}\"", "expected a string, found null"),
        ("[] ? 1 : 2", "expected true or false"),
        ("{ for x in [1, 1] : x => x }", "`...`"),
        ("[for x in 1 : x]", "expected a list or a map"),
        ("var", "name one value"),
        ("local.a", "unknown local `a`"),
        ("uper(\"a\")", "did you mean `upper`?"),
        ("upper()", "`upper` takes 1 argument, not 0"),
        ("length(\"a\")", "`strlen`"),
        ("format(\"%d\", \"a\")", "`format`: expected a number"),
        ("format(\"%s\")", "too few arguments"),
        ("format(\"%s\", 1, 2)", "too many arguments"),
        ("slice([1], 1, 0)", "outside the list"),
        ("element([], 0)", "the list is empty"),
        ("range(1, 2, 0)", "never reaches"),
        ("regex_replace(\"\", \"(\", \"\")", "unclosed group"),
        ("try([][0])", "outside a list"),
    ] {
        assert_refused(&with_value(&format!("»{expression}")), &[expected]);
    }
}

#[test]
fn only_a_users_own_file_reads_other_files() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = directory.path().join(name);
        std::fs::write(&path, text).map(|()| path).unwrap()
    };
    let from_disk = |expression: &str| {
        let source = Source::read(write("job.hcl", &with_value(expression))).unwrap();
        JobFile::parse(source, &Variables::default())
    };
    let (script, folder) = (write("script", "${X:-d}\r\n"), directory.path());
    let reads = format!(
        "[file({script:?}), filebase64({script:?}), fileexists({folder:?}), abspath(\"/a/../b\")]"
    );
    let expected = json!(["${X:-d}\r\n", "JHtYOi1kfQ0K", false, "/b"]);
    assert_eq!(only_task(&from_disk(&reads).unwrap()).config["value"], expected);
    assert_refused(
        &with_value(&format!("»try(file({script:?}), 1)")),
        &["cannot be read from here"],
    );
    for (path, why) in [(folder.to_owned(), "not a regular file"), (folder.join("no"), "No such")] {
        let error = from_disk(&format!("file({path:?})")).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}
