//! Writing a recipe into a validated row, and taking it out again.
//!
//! A dataset may be a stranger's, so its recipe is not let at the host's files as the user's own is.

use std::path::PathBuf;

use anyhow::Result;

use super::Recipe;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::one_line;
use crate::benchmark::{Adjustment, CarriedRecipe, Instance};
use crate::rootfs::{self, LockFile};

impl Recipe {
    /// Returns the recipe as a row holds it, with the text of the row's `lock`.
    pub fn to_carried(&self, lock: String) -> CarriedRecipe {
        CarriedRecipe {
            name: self.name.clone(),
            text: self.text.to_string(),
            lock,
            is_shipped: !self.is_the_users,
            adjustment: self.adjustment.clone(),
        }
    }

    /// Loads the recipe of the row at `place`. If it is among `known` too, it may use the files beside that one.
    pub fn from_carried(carried: &CarriedRecipe, place: &str, known: &[Self]) -> Result<Self> {
        let name = one_line(&carried.name, 100);
        let origin = format!("the dataset's {name}");
        let lock_file = LockFile::Carried(carried.lock.as_str().into());
        let recipe = Self::parse(origin, &carried.text, PathBuf::new(), lock_file)
            .map_err(|error| bad_input!("{place}: {error:#}"))?;
        let twin = known.iter().find(|other| other.meaning == recipe.meaning);
        let recipe = Self {
            name,
            is_the_users: !carried.is_shipped,
            is_trusted: twin.is_some(),
            directory: twin.map(|twin| twin.directory.clone()).unwrap_or_default(),
            ..recipe
        };
        Ok(recipe.adjusted(carried.adjustment.clone()))
    }

    /// Returns the recipe with `adjustment` in the place of any earlier one.
    pub fn adjusted(&self, adjustment: Adjustment) -> Self {
        let digest = if adjustment == Adjustment::default() {
            Digest::of(&*self.text)
        } else {
            Digest::of_json(&(&*self.text, &adjustment))
        };
        Self {
            digest,
            adjustment,
            ..self.clone()
        }
    }

    /// Refuses the user's `own` recipe for a row that carries this one, unless both have the same settings.
    pub fn check_same_as(&self, own: &Self, instance: &Instance) -> Result<()> {
        if self.meaning == own.meaning {
            return Ok(());
        }
        Err(bad_input!(
            "{}: {} was validated with {}, and {} is another recipe; leave --recipe out, or validate the rows again with it",
            instance.place,
            instance.id,
            self.origin,
            own.origin
        ))
    }

    /// Refuses a carried recipe that would read this host's files. With `--rootfs`, its own root filesystem is not used.
    pub fn check_usable(&self, instance: &Instance, has_chosen_rootfs: bool) -> Result<()> {
        match self.need(instance, has_chosen_rootfs, self.is_trusted) {
            Some(need) => Err(bad_input!("{}: {} {need}", instance.place, self.origin)),
            None => Ok(()),
        }
    }

    /// Says what another user would need besides the row that carries this recipe, if anything.
    pub fn need_of_others(&self, instance: &Instance) -> Option<String> {
        self.need(instance, false, !self.is_the_users)
    }

    fn need(&self, instance: &Instance, has_chosen_rootfs: bool, is_trusted: bool) -> Option<String> {
        let settings = self.settings_for(instance);
        let is_anywhere = |name: &str| name.starts_with("docker://") || rootfs::shipped_names().any(|it| it == name);
        if let Some(name) = settings.rootfs.filter(|name| !has_chosen_rootfs && !is_anywhere(name)) {
            let need = format!(
                "needs the root filesystem {:?}, which no row can hold",
                one_line(&name, 100)
            );
            if self.adjustment.rootfs.is_some() {
                return Some(format!("{need}; give it with --rootfs"));
            } else if !is_trusted {
                return Some(format!("{need}; give the recipe's own file with --recipe"));
            }
        }
        // Whoever pins a file has it already, and so learns nothing from where it is fetched.
        if !is_trusted && settings.downloads.is_some_and(|downloads| !downloads.are_pinned()) {
            return Some("has a download without a sha256; give the recipe's own file with --recipe".into());
        }
        None
    }
}
