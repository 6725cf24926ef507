//! The flags of the commands that act on images.

use std::ffi::OsString;
use std::path::PathBuf;

use super::containers::Listing;
use super::values::PLATFORMS;

#[derive(clap::Args)]
pub struct Commit {
    /// It becomes the label org.opencontainers.image.authors
    #[arg(long, short)]
    pub author: Option<String>,
    /// It becomes the label org.opencontainers.image.description
    #[arg(long, short)]
    pub message: Option<String>,
    /// A Dockerfile's instruction to apply, such as ENV or CMD
    #[arg(long, short, value_name = "INSTRUCTION")]
    pub change: Vec<String>,
    /// Pause the container meanwhile [default: true]
    #[arg(long, short, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub pause: Option<bool>,
    pub container: String,
    pub name: Option<String>,
}

#[derive(clap::Args)]
pub struct Pull {
    /// Print only the image's name
    #[arg(long, short)]
    pub quiet: bool,
    #[arg(long, value_parser = PLATFORMS)]
    platform: Option<String>,
    pub image: String,
}

#[derive(clap::Args)]
pub struct Build {
    #[arg(long, short, value_name = "NAME")]
    pub tag: Vec<String>,
    /// The Dockerfile, or - for standard input [default: Dockerfile in the context]
    #[arg(long, short)]
    pub file: Option<PathBuf>,
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub build_arg: Vec<OsString>,
    #[arg(long, value_name = "STAGE")]
    pub target: Option<String>,
    #[arg(long, value_name = "KEY[=VALUE]")]
    pub label: Vec<String>,
    /// Run every step again
    #[arg(long)]
    pub no_cache: bool,
    /// Print only the image's id
    #[arg(long, short)]
    pub quiet: bool,
    /// Write the image's id to this file
    #[arg(long, value_name = "FILE")]
    pub iidfile: Option<PathBuf>,
    #[arg(long, value_parser = PLATFORMS)]
    platform: Option<String>,
    /// What network the steps see
    #[arg(long, value_parser = ["default", "host"])]
    pub network: Option<String>,
    /// Progress is always plain
    #[arg(long, value_parser = ["auto", "plain", "tty"])]
    progress: Option<String>,
    /// The image is always stored, and no container is ever left
    #[arg(long, visible_aliases = ["rm", "force-rm"])]
    load: bool,
    /// A folder, or - for a Dockerfile or a tar archive on standard input
    pub context: PathBuf,
}

#[derive(clap::Args)]
pub struct List {
    /// There are no intermediate images
    #[arg(long, short)]
    all: bool,
    #[command(flatten)]
    pub listing: Listing,
    #[arg(value_name = "REPOSITORY[:TAG]")]
    pub name: Option<String>,
}

#[derive(clap::Args)]
pub struct Tag {
    pub source: String,
    pub target: String,
}

#[derive(clap::Args)]
pub struct Remove {
    /// Remove it even if a container uses it, or if it has several names
    #[arg(long, short)]
    pub force: bool,
    #[arg(required = true, value_name = "IMAGE")]
    pub names: Vec<String>,
}

#[derive(clap::Args)]
pub struct Load {
    #[arg(long, short, value_name = "FILE", default_value = "-")]
    pub input: PathBuf,
    /// Show no progress
    #[arg(long, short)]
    pub quiet: bool,
}

#[derive(clap::Args)]
pub struct Save {
    #[arg(long, short, value_name = "FILE", default_value = "-")]
    pub output: PathBuf,
    pub image: String,
}
