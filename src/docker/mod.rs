//! A stand-in for `docker` that runs workspaces. It knows as much of docker's command line as mini-swe-agent uses.

mod command_line;
mod images;
mod launcher;

pub use command_line::{Command, Run};
pub use images::find_instance;
pub use launcher::{check_replaceable, write_launcher};
