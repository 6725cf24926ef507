//! Looking up a user in the sandbox's own `/etc/passwd` and `/etc/group`, by Docker's rules.

use std::io::Read;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};

use crate::base::text::one_line;

/// No more of either file is read.
const MAX_FILE_SIZE: u64 = 16 << 20;

#[derive(Debug, PartialEq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// The supplementary groups.
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

impl Account {
    pub fn root() -> Self {
        Self {
            uid: 0,
            gid: 0,
            groups: Vec::new(),
            home: "/root".into(),
        }
    }

    /// Finds `NAME|UID[:GROUP]`. A number needs no entry.
    pub fn look_up(user: &str) -> Result<Self, String> {
        Self::find(user, &read("/etc/passwd"), &read("/etc/group"))
    }

    fn find(text: &str, passwd: &str, groups: &str) -> Result<Self, String> {
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let user = if user.is_empty() { "0" } else { user };
        let entry = find_entry(passwd, user);
        let mut account = match (&entry, parse_id(user)) {
            (Some(entry), _) => Self {
                uid: entry.id,
                gid: parse_id(entry.field(3)).unwrap_or(0),
                groups: groups_of(groups, entry.field(0)),
                home: Some(entry.field(5))
                    .filter(|home| !home.is_empty())
                    .unwrap_or("/")
                    .into(),
            },
            (None, _) if user == "root" || user == "0" => Self::root(),
            (None, Some(uid)) => Self {
                uid,
                home: "/".into(),
                ..Self::root()
            },
            (None, None) => return Err(missing("user", user, "/etc/passwd")),
        };
        if !group.is_empty() {
            let listed = find_entry(groups, group).map(|entry| entry.id);
            account.gid = parse_id(group)
                .or(listed)
                .ok_or_else(|| missing("group", group, "/etc/group"))?;
            account.groups.clear();
        }
        Ok(account)
    }
}

fn missing(kind: &str, name: &str, file: &str) -> String {
    let name = one_line(name, 80);
    format!("there is no {kind} {name} in the sandbox's {file}; name one that is there, or give a number")
}

/// A line of either file. Both have the name first and the id third.
struct Entry<'a> {
    id: u32,
    fields: Vec<&'a str>,
}

impl Entry<'_> {
    fn field(&self, index: usize) -> &str {
        self.fields.get(index).copied().unwrap_or_default()
    }
}

fn entries(file: &str) -> impl Iterator<Item = Entry<'_>> {
    let lines = file.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.filter(|line| !line.starts_with('#')).filter_map(|line| {
        let fields: Vec<&str> = line.split(':').collect();
        let id = parse_id(fields.get(2)?)?;
        Some(Entry { id, fields })
    })
}

fn find_entry<'a>(file: &'a str, name_or_id: &str) -> Option<Entry<'a>> {
    match parse_id(name_or_id) {
        Some(id) => entries(file).find(|entry| entry.id == id),
        None => entries(file).find(|entry| entry.field(0) == name_or_id),
    }
}

fn groups_of(groups: &str, user: &str) -> Vec<u32> {
    let lists_user = |entry: &Entry| entry.field(3).split(',').any(|member| member == user);
    entries(groups).filter(lists_user).map(|entry| entry.id).collect()
}

/// The highest number is no id: to the kernel it means "leave this one as it is".
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

/// Reads a file that the workload may have replaced by a FIFO or a device. Those have no size, and so read as empty.
fn read(path: &str) -> String {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let mut bytes = Vec::new();
    if let Ok(file) = rustix::fs::open(path, flags, Mode::empty()).map(std::fs::File::from)
        && let Ok(metadata) = file.metadata()
    {
        let _ = file.take(metadata.len().min(MAX_FILE_SIZE)).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PASSWD: &str =
        "\u{feff}root:x:0:0::/root:/bin/sh\r\n\n#app:x:5:5::/:\nbroken\napp:x:1000:100::/home/app:\r\n";
    const GROUPS: &str = "users:x:100:\nstaff:x:50:other,app\r\nwheel:x:10:apple\n";

    #[test]
    fn users_are_found_as_docker_finds_them() {
        for (text, uid, gid, groups, home) in [
            ("app", 1000, 100, vec![50], "/home/app"),
            ("1000", 1000, 100, vec![50], "/home/app"),
            ("app:wheel", 1000, 10, vec![], "/home/app"),
            ("1234", 1234, 0, vec![], "/"),
            ("1234:77", 1234, 77, vec![], "/"),
            (":staff", 0, 50, vec![], "/root"),
        ] {
            let home = home.into();
            assert_eq!(
                Account::find(text, PASSWD, GROUPS),
                Ok(Account { uid, gid, groups, home })
            );
        }
        assert_eq!(Account::find("root", "", ""), Ok(Account::root()));
        for text in ["apple", "#app", "broken", "app:none", "-1", "4294967295"] {
            assert!(Account::find(text, PASSWD, GROUPS).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn no_file_turns_a_number_into_another_user(uid in 0..3u32, file in "[a012:,#\n\r é]{0,60}") {
            prop_assert_eq!(Account::find(&uid.to_string(), &file, &file).unwrap().uid, uid);
        }
    }
}
