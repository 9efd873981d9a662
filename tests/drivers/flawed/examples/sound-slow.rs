//! Takes longer to start than the test allows unless it is told.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn start(task: &Task) -> Result<Name> {
        std::thread::sleep(std::time::Duration::from_secs(7));
        Plain::start(task)
    }
}
