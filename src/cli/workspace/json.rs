pub use crate::workspace::json::*;
