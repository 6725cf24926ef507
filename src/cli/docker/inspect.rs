//! The commands of `docker` that only describe: `inspect`, `ps`, `images`, `version` and `info`.

use anyhow::Result;
use serde_json::Value;

use super::engine::{Engine, for_each};
use crate::cli::stdout::print;
use crate::docker::command_line::containers::{self, Inspect, Listing, ObjectKind};
use crate::docker::command_line::images;
use crate::docker::describe::{container, image, system};
use crate::docker::format::{self, Format};
use crate::docker::{Container, DockerError, Image, filter};

pub fn inspect(engine: &Engine, flags: &Inspect) -> Result<u8> {
    let template = flags.format.as_deref().filter(|text| !["", "json"].contains(text));
    let template = template.map(Format::parse).transpose()?;
    let mut objects = Vec::new();
    let status = for_each(&flags.names, |name| {
        let object = describe(engine, name, flags.kind)?;
        match &template {
            Some(template) => print(&template.line(&object)?)?,
            None => objects.push(object),
        }
        Ok(())
    })?;
    match flags.format.as_deref() {
        None | Some("") => print(&format::indented(&objects)?)?,
        Some("json") => print(&format!("{}\n", Value::from(objects)))?,
        Some(_) => {}
    }
    Ok(status)
}

fn describe(engine: &Engine, name: &str, kind: Option<ObjectKind>) -> Result<Value> {
    let describe_image = |image: Image| Ok(image::inspect(engine.store, &image, &image.aliases(&engine.builder)?));
    if !matches!(kind, Some(ObjectKind::Image))
        && let Some(container) = Container::find(engine.registry, name)?
    {
        return Ok(container::inspect(&container));
    }
    if let Some(ObjectKind::Container) = kind {
        return Err(DockerError::NoSuchContainer(name.to_owned()).into());
    }
    if let Some(image) = engine.instance_image(name)? {
        return Ok(image::inspect(engine.store, &image, std::slice::from_ref(&image)));
    }
    if kind.is_some() {
        return describe_image(Image::get(&engine.builder, name)?);
    }
    describe_image(Image::find(&engine.builder, name)?.ok_or(DockerError::NoSuchObject(name.to_owned()))?)
}

pub fn list_containers(engine: &Engine, flags: &containers::List) -> Result<u8> {
    let listing = &flags.listing;
    let mut containers = Container::all(engine.registry)?;
    let asks_for_state = listing.filter.iter().any(|(key, _)| key == "status" || key == "exited");
    containers.retain(|it| flags.all || asks_for_state || it.state.end().is_none());
    filter::keep_containers(&mut containers, &listing.filter)?;
    let rows = containers.iter().map(|it| container::row(it, listing.no_trunc));
    print_list(listing, container::COLUMNS, &container::headings(), rows.collect())
}

pub fn list_images(engine: &Engine, mut flags: images::List) -> Result<u8> {
    let listing = &mut flags.listing;
    listing
        .filter
        .extend(flags.name.map(|name| ("reference".to_owned(), name)));
    let mut images = Image::all(&engine.builder)?;
    filter::keep_images(&mut images, &listing.filter)?;
    let rows = images.iter().map(|it| image::row(engine.store, it, listing.no_trunc));
    print_list(listing, image::COLUMNS, &image::headings(), rows.collect())
}

fn print_list(listing: &Listing, columns: &str, headings: &Value, rows: Vec<Value>) -> Result<u8> {
    let format = match listing.format.as_deref() {
        _ if listing.quiet => "{{.ID}}".to_owned(),
        None | Some("" | "table") => format!("table {columns}"),
        Some(format) => format.to_owned(),
    };
    print(&format::list(&format, headings, &rows)?).map(|()| 0)
}

pub fn version(format: Option<&str>, is_short: bool) -> Result<u8> {
    let usual = if is_short {
        system::SHORT_VERSION
    } else {
        system::VERSION
    };
    print(&Format::parse(format.unwrap_or(usual))?.line(&system::version())?).map(|()| 0)
}

pub fn info(engine: &Engine, format: Option<&str>) -> Result<u8> {
    let format = Format::parse(format.unwrap_or(system::INFO))?;
    let images = Image::all(&engine.builder)?.len();
    let info = system::info(engine.store, &Container::all(engine.registry)?, images);
    print(&format.line(&info)?).map(|()| 0)
}
