// Loads a driver, starts a task and prints its outcome: embed DRIVER.wasm DATA_DIR

use outrigger::{Grants, Host, TaskSpec};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, driver, data_dir] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: embed DRIVER.wasm DATA_DIR".into());
    };
    let host = Host::open(data_dir).await?;
    let grants = Grants::new().allow_spawn("/bin/sh").allow_user("root");
    host.load_driver("exec", driver, grants).await?;

    let config = json!({ "command": "/bin/sh", "args": ["-c", "echo hello; exit 3"] });
    let task = host.start(TaskSpec::new("greeter", "exec", config)).await?;
    let end = task.wait().await?;
    print!("{}", String::from_utf8_lossy(&task.stdout().await?));
    println!("exit: {:?}, recovery: {:?}", end.exit, end.recovery);

    host.close().await;
    Ok(())
}
