//! `proofbox serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;

use super::flags::at_least;
use super::scoring::ScoringFlags;
use super::signals;
use super::stdout::print;
use crate::base::error::bad_input;
use crate::base::parallel::Once;
use crate::base::units::parse_size;
use crate::base::{notice, text};
use crate::server::{self, Address, Fleet, Settings, Token, parse_loopback};
use crate::store::Store;
use crate::workspace::WorkspaceSpec;

const TOKEN_VARIABLE: &str = "PROOFBOX_TOKEN";

#[derive(clap::Args)]
pub struct Arguments {
    /// Listen on this Unix socket, which only you may open
    #[arg(long, default_value = "proofbox.sock", value_name = "PATH")]
    socket: PathBuf,
    /// Listen on this loopback port instead, or on a free one for 0
    ///
    /// Clients must then send a token. Nothing is encrypted.
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = parse_loopback, conflicts_with = "socket")]
    listen: Option<SocketAddr>,
    /// Read the token that clients must send from this file [default: the value of $PROOFBOX_TOKEN]
    ///
    /// A token has at least 16 characters.
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Refuse a request that is larger than this
    #[arg(long, default_value = "64M", value_name = "SIZE", value_parser = parse_size)]
    max_body: u64,
    /// Let clients have at most this many workspaces at once
    #[arg(long, default_value_t = 64, value_name = "N", value_parser = at_least::<usize>(0))]
    workspaces: usize,
    #[command(flatten)]
    scoring: ScoringFlags,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let settings = Settings {
        token: arguments.token()?,
        address: arguments.listen.map_or(Address::Unix(arguments.socket), Address::Tcp),
        largest_body: arguments.max_body,
    };
    let grading = &arguments.scoring.grading;
    arguments.scoring.grade(store, |intake, workload, grader| {
        let builder = grading.build.builder(store, &[])?;
        let tasks = Once::default();
        let spec_of_instance = |id: &str| {
            let position = workload.dataset.position(id);
            let position = position.ok_or_else(|| bad_input!("the server's dataset has no instance {id:?}"))?;
            let plan = tasks.get_or_make(|| workload.tasks())?[position].plan.as_ref();
            WorkspaceSpec::new(grader, plan.map_err(|why| bad_input!("{why}"))?, builder.options, None)
        };
        let limits = grading.limits.chosen();
        let fleet = Fleet::new(
            &builder,
            &spec_of_instance,
            limits,
            arguments.workspaces,
            arguments.max_body,
        )?;
        let capacity = intake.capacity.clone();
        signals::on_terminate(move || {
            capacity.close();
            notice::say("draining: no more candidates are taken; another signal stops those that were");
        });
        server::serve(intake, &fleet, settings, |url| print(&format!("{url}\n")))
    })?;
    Ok(0)
}

impl Arguments {
    fn token(&self) -> Result<Option<Token>> {
        if let Some(path) = &self.token_file {
            return Token::parse(&path.display().to_string(), &text::read_settings(path)?).map(Some);
        }
        if let Some(token) = std::env::var_os(TOKEN_VARIABLE) {
            return Token::parse(TOKEN_VARIABLE, &token.to_string_lossy()).map(Some);
        }
        if self.listen.is_some() {
            return Err(bad_input!(
                "--listen needs a token, since every user of this host can reach loopback; {}, and give it in \
                 {TOKEN_VARIABLE} or with --token-file",
                Token::HOW_TO_MAKE
            ));
        }
        Ok(None)
    }
}
