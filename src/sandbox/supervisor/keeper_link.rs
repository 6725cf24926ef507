//! The supervisor's end of its socket to the keeper.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow, bail};

use crate::sandbox::wire::{self, ChunkReader, FromKeeper, ToKeeper};
use crate::sandbox::{ChangeQuery, Changes, LayerQuery, Report, Strikes, sys};

pub struct KeeperLink {
    pub socket: UnixStream,
    /// The keeper sends its report as soon as the sandbox ends, so it can arrive ahead of any answer.
    report: Option<Result<Report, String>>,
}

impl KeeperLink {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, report: None }
    }

    pub fn changes(&mut self, query: &ChangeQuery) -> Result<Changes> {
        // If the keeper is gone, reading finds that too.
        let _ = wire::send(&self.socket, &ToKeeper::ListChanges(query.clone()), &[]);
        let mut json = Vec::new();
        loop {
            self.wait()?;
            match wire::receive(&self.socket)? {
                Some((FromKeeper::Chunk, bytes)) => json.extend(bytes),
                Some((FromKeeper::Listed(Ok(())), _)) => return Ok(serde_json::from_slice(&json)?),
                Some((FromKeeper::Listed(Err(why)), _)) => bail!("cannot list the sandbox's changes: {why}"),
                Some((FromKeeper::Ended(report), _)) => self.report = Some(report),
                Some(_) => bail!("the sandbox's keeper answered out of turn"),
                None => break,
            }
        }
        // Something killed the keeper, and the report must say so even if the sandbox had ended before.
        self.report = None;
        Ok(Changes {
            is_truncated: true,
            ..Changes::default()
        })
    }

    /// Hands `read` the tar stream of a layer.
    pub fn layer<T>(&mut self, query: LayerQuery, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let _ = wire::send(&self.socket, &ToKeeper::WriteLayer(query), &[]);
        let mut archive = ChunkReader::new(|| {
            self.wait()?;
            match wire::receive(&self.socket)? {
                Some((FromKeeper::Chunk, bytes)) => return Ok(bytes),
                Some((FromKeeper::Listed(done), _)) => return done.map(|()| Vec::new()).map_err(io::Error::other),
                Some((FromKeeper::Ended(report), _)) => self.report = Some(report),
                _ => {}
            }
            Err(io::Error::other("the sandbox has ended"))
        });
        let result = read(&mut archive);
        // An archive that the keeper broke off may look whole, so its last word counts.
        io::copy(&mut archive, &mut io::sink())?;
        result
    }

    /// Asks the keeper of a shared sandbox what its limits have done. Returns the final report if it has ended.
    pub fn strikes(&mut self, check_limits_first: bool) -> Result<Strikes, Report> {
        if self.report.is_none() {
            let _ = wire::send(&self.socket, &ToKeeper::AskStrikes { check_limits_first }, &[]);
            self.report = match wire::receive(&self.socket) {
                Ok(Some((FromKeeper::Strikes(strikes), _))) => return Ok(strikes),
                Ok(Some((FromKeeper::Ended(report), _))) => Some(report),
                _ => Some(Ok(Report::of_dead_keeper())),
            };
        }
        match &self.report {
            Some(Ok(report)) => Err(report.clone()),
            _ => Err(Report::of_dead_keeper()),
        }
    }

    /// Waits until the keeper has something to say. Fails on Ctrl-C or if the job is cancelled.
    fn wait(&self) -> io::Result<()> {
        while sys::poll_unless_cancelled([Some(self.socket.as_fd())], None)? != [true] {}
        Ok(())
    }

    /// Ends the sandbox if it still runs, and returns the keeper's report.
    pub fn stop(&mut self) -> Result<Report> {
        let _ = wire::send(&self.socket, &ToKeeper::Stop, &[]);
        loop {
            if let Some(report) = self.report.take() {
                return report.map_err(|why| anyhow!("cannot watch the sandbox: {why}"));
            }
            match wire::receive(&self.socket)? {
                Some((FromKeeper::Ended(report), _)) => self.report = Some(report),
                // This is the rest of an answer that a cancelled job did not wait for.
                Some(_) => {}
                None => return Ok(Report::of_dead_keeper()),
            }
        }
    }
}
