//! The value of `--chmod`.

const ALL: u32 = 0o7777;

/// What `chmod` would do to a file's mode. The default changes nothing.
#[derive(Clone, Debug, Default)]
pub struct ModeChange(Vec<Clause>);

#[derive(Clone, Copy, Debug)]
struct Clause {
    clear: u32,
    set: u32,
    /// What `X` sets, in a folder or a file that someone may run.
    set_if_executable: u32,
}

impl ModeChange {
    /// Parses an octal mode, or a symbolic one like `u+x,go-w`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let clauses = match u32::from_str_radix(text, 8) {
            Ok(set) if set <= ALL => Some(vec![Clause {
                clear: ALL,
                set,
                set_if_executable: 0,
            }]),
            _ => text.split(',').map(Clause::parse).collect(),
        };
        clauses
            .map(Self)
            .ok_or_else(|| format!("--chmod={text} should be like 755 or u+x,go-w"))
    }

    pub fn apply(&self, mut mode: u32, is_folder: bool) -> u32 {
        for clause in &self.0 {
            let is_executable = is_folder || mode & 0o111 != 0;
            mode = (mode & !clause.clear) | clause.set;
            if is_executable {
                mode |= clause.set_if_executable;
            }
        }
        mode
    }
}

impl Clause {
    fn parse(text: &str) -> Option<Self> {
        let (users, rest) = text.split_at(text.find(['+', '-', '='])?);
        let (operator, rights) = rest.split_at(1);
        let mask = match users {
            "" => ALL,
            _ => bits(users, &[('u', 0o4700), ('g', 0o2070), ('o', 0o1007), ('a', ALL)])?,
        };
        let letters = [
            ('r', 0o444),
            ('w', 0o222),
            ('x', 0o111),
            ('s', 0o6000),
            ('t', 0o1000),
            ('X', 0),
        ];
        let set = bits(rights, &letters)? & mask;
        let set_if_executable = if rights.contains('X') { 0o111 & mask } else { 0 };
        Some(match operator {
            "-" => Self {
                clear: set | set_if_executable,
                set: 0,
                set_if_executable: 0,
            },
            _ => Self {
                clear: if operator == "=" { mask } else { 0 },
                set,
                set_if_executable,
            },
        })
    }
}

fn bits(letters: &str, table: &[(char, u32)]) -> Option<u32> {
    letters.chars().try_fold(0, |all, letter| {
        let (_, bits) = table.iter().find(|(known, _)| *known == letter)?;
        Some(all | bits)
    })
}
