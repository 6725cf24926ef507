//! A workspace that lives in this process.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::fork_layer::HeldLayer;
use super::handle::Handle;
use super::proxy::{self, Proxy};
use super::spec::{Info, USUAL_DIRECTORY, WorkspaceSpec};
use crate::sandbox::{Command, Errand, Input, Isolation, Mount, Network, Sandbox, Shared, Standing};
use crate::store::Store;

/// Dropping it kills every process in it and removes all that it wrote.
pub struct Workspace {
    info: Info,
    pub(super) isolation: Isolation,
    pub(super) keeper_pid: Option<i32>,
    pub(super) sandbox: Shared,
    pub(super) proxy: Arc<Proxy>,
    /// These must be dropped after the sandbox, which has them mounted.
    pub(super) inherited: Vec<Arc<HeldLayer>>,
}

impl Workspace {
    pub fn open(store: &Store, spec: &WorkspaceSpec) -> Result<Self> {
        let inherited = spec.inherited.iter().map(|layer| layer.hold().map(Arc::new));
        let inherited = inherited.collect::<Result<Vec<_>>>()?;
        let mut sandbox_spec = spec.sandbox_spec(store)?;
        let mut info = spec.info.clone();
        info.mounted = targets_inside(&info.directory, &sandbox_spec.mounts);

        let has_network = spec.options.network != Network::None;
        let proxied_hosts = if has_network { Vec::new() } else { spec.allowed.clone() };
        let proxy = Arc::new(Proxy::new(proxied_hosts));
        let reaches_any_host = has_network || !spec.allowed.is_empty();
        let certificates = if reaches_any_host { proxy::certificates() } else { None };
        // The user's own variables come later, and so win.
        info.environment.splice(..0, proxy.environment(certificates.as_ref()));
        sandbox_spec.mounts.extend(certificates);

        let mut sandbox = Sandbox::create(&sandbox_spec)?;
        if spec.has_checkout() && inherited.is_empty() {
            link_usual_directory(&mut sandbox, &info.directory)?;
        }
        if let Some(user) = &info.user {
            sandbox.prepare_for_user(user, &info.directory)?;
        }
        let isolation = sandbox.isolation().clone();
        let keeper_pid = sandbox.keeper_pid();
        let serving = proxy.clone();
        let sandbox = sandbox.share(proxy.ports(), move |port, client| serving.accept(port, client))?;
        if spec.is_cut_off {
            sandbox.set_allowed(Some(Vec::new()))?;
        }
        tracing::debug!(instance = info.instance_id, "opened a workspace");
        let workspace = Self {
            info,
            isolation,
            keeper_pid,
            sandbox,
            proxy,
            inherited,
        };
        if let Some(path) = workspace.info.workdir.clone() {
            let owner = workspace.isolation.uid;
            workspace.errand(Errand::MakeFolder { path, owner }, 0, &mut std::io::sink())?;
        }
        Ok(workspace)
    }
}

/// Returns the targets of the mounts that lie inside `directory`, relative to it.
fn targets_inside(directory: &Path, mounts: &[Mount]) -> Vec<PathBuf> {
    mounts
        .iter()
        .filter_map(|mount| mount.target.strip_prefix(directory).ok())
        .filter(|path| !path.as_os_str().is_empty())
        .map(Path::to_owned)
        .collect()
}

/// Makes the usual directory a link to the checkout. If that name is taken, it stays as it is.
fn link_usual_directory(sandbox: &mut Sandbox, checkout: &Path) -> Result<()> {
    let usual = Path::new(USUAL_DIRECTORY);
    if checkout != usual {
        let link = Command::new([Path::new("ln"), Path::new("-sT"), checkout, usual], "/");
        sandbox.exec(&link, Input::Nothing, &mut Vec::new())?;
    }
    Ok(())
}

impl Handle for Workspace {
    fn info(&self) -> &Info {
        &self.info
    }

    fn connect(&self) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.sandbox.attach(theirs);
        Ok(ours)
    }

    fn standing(&self, checks_now: bool) -> Result<Standing> {
        Ok(self.sandbox.standing(checks_now))
    }
}
