//! The headings under which `--help` lists flags. A command's own flags have none, and come first.

pub const SLURM: &str = "Slurm options";
pub const DOCKERFILE: &str = "Dockerfile options";
pub const DATASET: &str = "Dataset options";
pub const OUTPUT: &str = "Output options";
pub const FILES: &str = "Files to write (- is standard output)";
pub const ANALYSIS: &str = "Analysis options";
pub const REGRADING: &str = "Regrading options";
pub const INSIDE: &str = "Inside the sandbox";
pub const NETWORK: &str = "Network options";
pub const GRADING: &str = "Grading options";
pub const LIMITS: &str = "Limits of each sandbox";
pub const ENVIRONMENT: &str = "Recipe and image options";
pub const ISOLATION: &str = "Sandbox options";
pub const GLOBAL: &str = "Global options";

/// The flags that people need most often come first.
pub const IN_ORDER: [&str; 14] = [
    SLURM,
    DOCKERFILE,
    DATASET,
    OUTPUT,
    FILES,
    ANALYSIS,
    REGRADING,
    INSIDE,
    NETWORK,
    GRADING,
    LIMITS,
    ENVIRONMENT,
    ISOLATION,
    GLOBAL,
];

/// Returns the place of a flag's heading, which is `None`, and so first, for a flag without one.
pub fn rank(flag: &clap::Arg) -> Option<usize> {
    let heading = flag.get_help_heading()?;
    IN_ORDER.iter().position(|known| *known == heading)
}
