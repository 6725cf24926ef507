//! Chooses an instance's environment, with the commands and the parser that go with it.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::image::{Image, Origin};
use super::image_with_scripts::ImageWithScripts;
use super::kind::Environment;
use super::procedure::Steps;
use super::toolchain::Toolchain;
use super::{installation, script};
use crate::benchmark::{ImageCommands, ImageNaming, Instance, LogParsers};
use crate::recipe::{Recipe, Settings};
use crate::rootfs::{self, DockerfileRequest, ImageMetadata, Reference, Rootfs};
use crate::testlog::Parser;

/// What the user has said about environments.
#[derive(Clone, Default)]
pub struct EnvironmentOptions {
    /// Replaces each recipe's own root filesystem.
    pub rootfs: Option<Rootfs>,
    /// Whether every row is graded on its image, and not just those that can be graded in no other way.
    pub always_images: bool,
    pub image_naming: ImageNaming,
    /// Whether the user has named clones to take the sources from, which an image has no use for.
    pub has_repos: bool,
    /// Replaces every row's parser.
    pub log_parsers: Option<LogParsers>,
}

pub struct Choice {
    pub environment: Arc<dyn Environment>,
    pub rootfs: Rootfs,
    /// Whether the root filesystem is an image that the user must import, since no registry has it.
    pub must_be_imported: bool,
    pub steps: Steps,
    pub parser: Parser,
}

/// The outer error is a fault in the user's files. The inner one says why this one row cannot be graded.
pub fn choose(
    instance: &Instance,
    recipe: Option<&Recipe>,
    settings: &Settings,
    options: &EnvironmentOptions,
) -> Result<Result<Choice, String>> {
    let chooser = Chooser {
        instance,
        recipe,
        settings,
        log_parsers: options.log_parsers.as_ref(),
    };
    let prefers_its_dockerfile = !options.has_repos && dockerfile_of_task_folder(instance).is_some();
    // A collected row never falls back to its image. `validate` gives it an image's name, but nobody has built that.
    let has_only_its_image = recipe.is_none()
        && options.rootfs.is_none()
        && !instance.is_collected
        && (prefers_its_dockerfile || instance.benchmark().needs_its_image(instance));
    // Such a row's commands expect what its image holds, and say nothing of how to make that.
    let is_bound_to_its_image = instance.own_commands.is_some() && instance.installation().is_none();
    let has_other_commands = settings.test.is_some() && !instance.base_commit.is_empty();
    if options.always_images || has_only_its_image || (is_bound_to_its_image && !has_other_commands) {
        return Ok(chooser.on_its_image(&options.image_naming));
    }
    let (steps, parser) = match chooser.steps_of_row_or_recipe() {
        Ok(found) => found,
        Err(why) => return Ok(Err(why)),
    };
    if let Some(installation) = instance.installation()
        && settings.test.is_none()
    {
        let (rootfs, origin) = match &options.rootfs {
            Some(chosen) => (chosen.clone(), Origin::UsersRootfs),
            None => (
                installation::toolchain_for(&installation.commands)?,
                Origin::OurToolchain,
            ),
        };
        let name = rootfs.name.clone();
        return Ok(Ok(Choice {
            environment: Arc::new(Image { name, origin }),
            rootfs,
            must_be_imported: false,
            steps,
            parser,
        }));
    }
    let rootfs = match (recipe, &options.rootfs) {
        (Some(recipe), chosen) => recipe.rootfs(settings, chosen.as_ref())?,
        (None, Some(chosen)) => chosen.clone(),
        (None, None) => Rootfs::load(rootfs::DEFAULT, Path::new(""))?,
    };
    Ok(Ok(Choice {
        environment: Arc::new(Toolchain),
        rootfs,
        must_be_imported: false,
        steps,
        parser,
    }))
}

/// Returns the Dockerfile of an instance that was read from a task folder, which `instance.place` then names.
fn dockerfile_of_task_folder(instance: &Instance) -> Option<DockerfileRequest> {
    let folder = Some(Path::new(&instance.place)).filter(|place| place.join("task.yaml").is_file());
    DockerfileRequest::at(folder?)
}

/// An instance with the recipe that covers it, and that recipe's settings for it.
struct Chooser<'a> {
    instance: &'a Instance,
    recipe: Option<&'a Recipe>,
    settings: &'a Settings,
    log_parsers: Option<&'a LogParsers>,
}

impl Chooser<'_> {
    /// Returns the parser of the user's file, or else the one that the user's recipe names.
    fn users_parser(&self) -> Option<Parser> {
        self.parser_of_users_file().or(self.parser_of_users_recipe())
    }

    fn parser_of_users_file(&self) -> Option<Parser> {
        self.log_parsers.map(|file| file.parser_for(self.instance))
    }

    fn parser_of_users_recipe(&self) -> Option<Parser> {
        match self.recipe {
            Some(recipe) if recipe.is_the_users() => self.settings.parser.clone(),
            _ => None,
        }
    }

    fn on_its_image(&self, naming: &ImageNaming) -> Result<Choice, String> {
        let instance = self.instance;
        let name = instance.benchmark().image_name(instance, naming);
        let image = Image {
            name: name.clone(),
            origin: Origin::Benchmark,
        };
        let recipe_has_tests = self.settings.test.is_some();
        let environment: Arc<dyn Environment>;
        let (steps, parser) = match instance.benchmark().image_commands(instance) {
            ImageCommands::InImage { scripts, parser } => {
                environment = Arc::new(ImageWithScripts { image, scripts });
                let steps = Steps::Commands {
                    build: Vec::new(),
                    test: format!("bash {}", scripts.with_fix),
                };
                (steps, self.parser_for_image_scripts(parser)?)
            }
            ImageCommands::Script { script, parser } if !recipe_has_tests => {
                environment = Arc::new(image);
                (Steps::Script(script), self.users_parser().unwrap_or(parser))
            }
            ImageCommands::Script { .. } | ImageCommands::Recipe => {
                environment = Arc::new(image);
                self.steps_of_row_or_recipe()?
            }
        };
        // An image that the user has stored under the row's name saves the build.
        let is_stored = Reference::parse(&name).is_ok_and(|name| ImageMetadata::exists(&name));
        let rootfs = match dockerfile_of_task_folder(instance) {
            Some(request) if !is_stored => Rootfs::of_dockerfile(&request),
            _ => Rootfs::of_image(&name),
        };
        let rootfs = rootfs.map_err(|error| format!("{error:#}"))?;
        // Docker Hub keeps names with no namespace for its official images, so a benchmark's cannot be pulled by one.
        let must_be_imported = rootfs.image().is_some() && !name.contains('/');
        Ok(Choice {
            environment,
            rootfs: rootfs.with_downloads(self.settings.downloads.clone().unwrap_or_default()),
            must_be_imported,
            steps,
            parser,
        })
    }

    fn parser_for_image_scripts(&self, of_benchmark: Option<Parser>) -> Result<Parser, String> {
        // Where a shipped recipe has no test command for the row, its default parser is for another benchmark.
        let of_shipped_recipe = if self.settings.test.is_some() {
            self.settings.parser.clone()
        } else {
            None
        };
        self.users_parser()
            .or(of_benchmark)
            .or(of_shipped_recipe)
            .or(self.instance.own_parser.clone())
            .ok_or_else(|| self.no_parser())
    }

    fn no_parser(&self) -> String {
        let cure = "give a Python file with --log-parsers, or name a `parser` in a --recipe";
        match &self.instance.log_parser {
            Some(name) => format!("its log_parser {name:?} is unknown; {cure}"),
            None => format!("it has no log_parser; {cure}"),
        }
    }

    /// Returns the row's own script or commands, or else its recipe's commands.
    fn steps_of_row_or_recipe(&self) -> Result<(Steps, Parser), String> {
        let Self { instance, settings, .. } = self;
        let of_file = self.parser_of_users_file();
        if let Some(script) = &instance.eval_script {
            let parser = match &instance.log_parser {
                Some(name) => Parser::named(name).or(self.users_parser()),
                None => settings.parser.clone(),
            };
            let parser = of_file.or(parser).or(instance.own_parser.clone());
            let parser = parser.ok_or_else(|| self.no_parser())?;
            return Ok((Steps::Script(script::checked(script)?), parser));
        }
        if let Some(commands) = &instance.own_commands
            && settings.test.is_none()
        {
            let steps = Steps::Commands {
                build: commands.build.clone(),
                test: commands.test.clone(),
            };
            let parser = self.users_parser().or(instance.own_parser.clone());
            return Ok((steps, parser.ok_or_else(|| self.no_parser())?));
        }
        let recipe = self.recipe.ok_or_else(|| self.no_recipe())?;
        let lacks = |what| {
            let pull = instance.pull_number.map(|number| format!(", pull request {number}"));
            format!(
                "{} has no `{what}` for version {:?}{}; give a --recipe that has",
                recipe.origin,
                instance.version,
                pull.unwrap_or_default()
            )
        };
        // A blank command succeeds, which an `exit-status` parser would take for a pass.
        let test = settings.test.clone().filter(|test| !test.trim().is_empty());
        let steps = Steps::Commands {
            build: settings.build.clone().unwrap_or_default(),
            test: test.ok_or_else(|| lacks("test"))?,
        };
        let parser = of_file.or(settings.parser.clone()).or(instance.own_parser.clone());
        Ok((steps, parser.ok_or_else(|| lacks("parser"))?))
    }

    fn no_recipe(&self) -> String {
        let other_cure = match self.instance.benchmark().image_commands(self.instance) {
            ImageCommands::Script { .. } | ImageCommands::InImage { .. } => ", or grade it on its image with --images",
            ImageCommands::Recipe => "",
        };
        let repo = &self.instance.repo;
        format!("there is no recipe for {repo} and the row has no eval_script; give one with --recipe{other_cure}")
    }
}
