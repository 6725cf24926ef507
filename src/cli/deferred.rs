//! Puts off defining a command's flags until that command is chosen.
//!
//! Defining the flags of all commands would take a tenth of the time of `proofbox run -- true`. clap's own `defer`
//! attribute does not serve, since the flags that it defers cannot be put in order for `--help`.

use std::ops::Deref;

use clap::builder::Resettable;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::help::with_headings_in_order;

/// The arguments of a command with many flags. To inspect their definition, call [`Command::build`] first.
pub struct Deferred<T>(Box<T>);

impl<T> Deferred<T> {
    pub fn into_inner(self) -> T {
        *self.0
    }
}

impl<T> Deref for Deferred<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Args> Args for Deferred<T> {
    fn augment_args(command: Command) -> Command {
        command.defer(define_flags::<T>)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}

impl<T: FromArgMatches> FromArgMatches for Deferred<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        FromArgMatches::from_arg_matches(matches).map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.update_from_arg_matches(matches)
    }
}

fn define_flags<T: Args>(command: Command) -> Command {
    // The doc comment of a struct of flags would otherwise replace the command's description.
    let about = Resettable::from(command.get_about().cloned());
    let long_about = Resettable::from(command.get_long_about().cloned());
    with_headings_in_order(T::augment_args(command))
        .about(about)
        .long_about(long_about)
}
