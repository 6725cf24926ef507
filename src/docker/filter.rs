//! The `--filter` of `docker ps` and `docker images`.

use std::collections::BTreeMap;

use anyhow::Result;
use regex::Regex;

use super::container::Container;
use super::error::daemon_error;
use super::image::Image;
use crate::rootfs::Reference;

/// A filter's key, and whether an object matches a value of it.
type Test<T> = (&'static str, fn(&T, &str) -> bool);

pub fn keep_containers(containers: &mut Vec<Container>, filters: &[(String, String)]) -> Result<()> {
    let tests: [Test<Container>; 6] = [
        ("ancestor", |container, image| has_image(container, image)),
        ("exited", |container, code| {
            container.state.end().is_some_and(|end| end.code.to_string() == code)
        }),
        ("id", |container, id| container.record.id.starts_with(id)),
        ("label", |container, label| {
            has_label(&container.record.settings.labels, label)
        }),
        ("name", |container, pattern| has_name(container, pattern)),
        ("status", |container, status| container.state.name() == status),
    ];
    keep(containers, filters, &tests)
}

pub fn keep_images(images: &mut Vec<Image>, filters: &[(String, String)]) -> Result<()> {
    let tests: [Test<Image>; 3] = [
        ("dangling", |image, wanted| {
            image.tag().is_none() == (wanted == "true" || wanted == "1")
        }),
        ("label", |image, label| has_label(&image.built.settings().labels, label)),
        ("reference", has_reference),
    ];
    keep(images, filters, &tests)
}

/// Keeps the objects that match all of the labels, and one of the values of each other key.
fn keep<T>(objects: &mut Vec<T>, filters: &[(String, String)], tests: &[Test<T>]) -> Result<()> {
    for (key, value) in filters {
        let Some((_, matches)) = tests.iter().find(|(known, _)| known == key) else {
            let known: Vec<&str> = tests.iter().map(|(known, _)| *known).collect();
            return Err(daemon_error!("invalid filter '{key}'; there are {}", known.join(", ")));
        };
        let is_alternative =
            |(other_key, other): &&(String, String)| other_key == key && (key != "label" || other == value);
        objects.retain(|object| {
            filters
                .iter()
                .filter(is_alternative)
                .any(|(_, value)| matches(object, value))
        });
    }
    Ok(())
}

fn has_label(labels: &BTreeMap<String, String>, label: &str) -> bool {
    match label.split_once('=') {
        Some((key, value)) => labels.get(key).is_some_and(|own| own == value),
        None => labels.contains_key(label),
    }
}

fn has_name(container: &Container, pattern: &str) -> bool {
    let name = &container.record.name;
    Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(name) || pattern.is_match(&format!("/{name}")))
}

fn has_image(container: &Container, image: &str) -> bool {
    let id = container.record.image_id.hex();
    let is_same_name = |name| Reference::parse(&container.record.image).is_ok_and(|own| own == name);
    Reference::parse(image).is_ok_and(is_same_name) || id.starts_with(image.trim_start_matches("sha256:"))
}

/// Says whether the image's name, with or without its tag, matches a glob.
fn has_reference(image: &Image, pattern: &str) -> bool {
    let (Some(tagged), Ok(glob)) = (image.tag(), glob::Pattern::new(pattern)) else {
        return false;
    };
    let repository = tagged.rsplit_once(':').map_or(&*tagged, |(repository, _)| repository);
    image.is_named(pattern) || glob.matches(&tagged) || glob.matches(repository)
}
