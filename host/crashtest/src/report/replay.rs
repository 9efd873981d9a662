//! The command line that runs the same test again.

use std::path::Path;

use outrigger_model::text::escape;
use serde_json::Value;

use crate::Options;

pub(super) fn command(options: &Options) -> String {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let mut flags: Vec<(&str, String)> = Vec::new();
    flags.extend(options.spec.iter().map(|path| ("spec", text(path))));
    flags.extend(options.from.iter().map(|path| ("from", text(path))));
    if let Some(grants) = &options.driver.grants {
        flags.extend(grants.allow_spawn.iter().map(|glob| ("allow-spawn", glob.clone())));
        flags.extend(grants.allow_user.iter().map(|user| ("allow-user", user.clone())));
        flags.extend(grants.allow_read.iter().map(|dir| ("allow-read", text(dir))));
        flags.extend(grants.allow_write.iter().map(|dir| ("allow-write", text(dir))));
        flags.extend(grants.allow_http.iter().map(|origin| ("allow-http", origin.clone())));
        let socket =
            |(host, path): (&String, &std::path::PathBuf)| format!("{host}={}", text(path));
        flags.extend(grants.allow_socket.iter().map(|it| ("allow-socket", socket(it))));
    }
    for (key, value) in options.driver.settings.iter().flatten() {
        set(&mut flags, key, value);
    }
    let start = format!("outrigger driver test {}", quote(&text(&options.component)));
    flags.iter().fold(start, |line, (flag, value)| format!("{line} --{flag} {}", quote(value)))
}

fn set(flags: &mut Vec<(&str, String)>, key: &str, value: &Value) {
    let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    flags.push(("set", format!("{key}={value}")));
}

fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+=/.,:@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", escape(word).replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use outrigger_model::Grants;
    use outrigger_model::grants::DriverOptions;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_shell_reads_back_each_word() {
        let grants = Grants { allow_spawn: vec!["*".into()], ..Grants::default() };
        let settings = json!({"note": "it's", "pull": {"tries": 2}}).as_object().cloned();
        let driver = DriverOptions { grants: Some(grants), settings };
        let options = Options { component: "my driver.wasm".into(), driver, ..Options::default() };
        assert_eq!(
            command(&options),
            r#"outrigger driver test 'my driver.wasm' --allow-spawn '*' --set 'note=it'\''s' --set 'pull={"tries":2}'"#
        );
    }
}
