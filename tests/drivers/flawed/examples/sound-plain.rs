//! The plainest driver, to swap from.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;
}
