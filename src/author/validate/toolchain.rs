//! The toolchains that an old commit may need: an older root filesystem, and workarounds for what has changed since.

use anyhow::Result;
use regex::bytes::Regex;

use crate::base::text::shell_quote;
use crate::benchmark::Adjustment;
use crate::source::CommitFiles;

const BUILD_FILES: &[&str] = &[
    "*[Mm]akefile*",
    "*.mk",
    "*configure*",
    "*CMakeLists.txt",
    "*meson.build",
];

#[derive(PartialEq)]
enum Cure {
    /// An option for the C compiler.
    CFlag(&'static str),
    /// An option for the C and C++ compilers.
    Flag(&'static str),
    /// Lines of shell that run before the compiler, which is `$real`.
    Step(&'static str),
}

#[derive(PartialEq)]
pub struct Workaround {
    /// What the row's `toolchain` column calls it.
    name: &'static str,
    cure: Cure,
    /// Matches the error in a log that calls for it.
    symptom: Option<&'static str>,
    /// Matches a line of a build file that probes for a feature, and would turn it off without an error.
    probe: Option<&'static str>,
}

/// Of several that fit one log, the first is tried first.
static WORKAROUNDS: [Workaround; 6] = [
    Workaround {
        name: "make 4.2's probes",
        cure: Cure::Step(include_str!("unescape_probes.sh")),
        symptom: None,
        probe: Some(r"\$[({]shell .*\\#(include|if|define)"),
    },
    Workaround {
        // glibc 2.27 dropped these second names.
        name: "pow10",
        cure: Cure::Flag("'-Dpow10(x)=exp10(x)' '-Dpow10f(x)=exp10f(x)' '-Dpow10l(x)=exp10l(x)'"),
        symptom: Some(r"(?:undefined reference to|error:).*\bpow10[fl]?\b"),
        probe: Some(r"(FUNC|_exists|_EXISTS|has_function).*\<pow10\>"),
    },
    Workaround {
        // Old code used it to pass over one argument.
        name: "va_arg of void",
        cure: Cure::CFlag(
            "'-D__builtin_va_arg(list,type)=__builtin_va_arg(list,__typeof__(*__builtin_choose_expr(\
             __builtin_types_compatible_p(type,void),(void**)0,(__typeof__(type)*)0)))'",
        ),
        symptom: Some(r"error: second argument to \S+va_arg\S+ is of incomplete type \S+void"),
        probe: None,
    },
    Workaround {
        name: "-Wno-error",
        cure: Cure::Flag("-Wno-error"),
        symptom: Some("all warnings being treated as errors"),
        probe: None,
    },
    Workaround {
        // This was the default until GCC 10.
        name: "-fcommon",
        cure: Cure::CFlag("-fcommon"),
        symptom: Some("multiple definition of"),
        probe: None,
    },
    Workaround {
        // This was the default until GCC 5.
        name: "-fgnu89-inline",
        cure: Cure::CFlag("-fgnu89-inline"),
        symptom: Some("multiple definition of|undefined reference to"),
        probe: None,
    },
];

/// The default is the recipe's own toolchain.
#[derive(Clone, Default, PartialEq)]
pub struct Toolchain {
    pub rootfs: Option<String>,
    workarounds: Vec<&'static Workaround>,
}

impl Toolchain {
    /// Returns the recipe's toolchain, with the workarounds that the commit's probes for features call for.
    pub fn for_probes_in(files: &CommitFiles) -> Result<Self> {
        let mut toolchain = Self::default();
        for workaround in &WORKAROUNDS {
            if let Some(probe) = workaround.probe
                && files.count_matching(probe, BUILD_FILES)? > 0
            {
                toolchain.workarounds.push(workaround);
            }
        }
        Ok(toolchain)
    }

    pub fn on(&self, rootfs: Option<&str>) -> Self {
        Self {
            rootfs: rootfs.map(str::to_owned),
            workarounds: self.workarounds.clone(),
        }
    }

    /// Returns this toolchain with one more workaround, if an error in `log` calls for one.
    pub fn with_cure_for(&self, log: &[u8]) -> Option<Self> {
        let shows = |symptom| {
            Regex::new(symptom)
                .expect("the table's patterns are valid")
                .is_match(log)
        };
        let mut unused = WORKAROUNDS.iter().filter(|it| !self.workarounds.contains(it));
        let mut cured = self.clone();
        cured.workarounds.push(unused.find(|it| it.symptom.is_some_and(shows))?);
        Some(cured)
    }

    /// Returns how the toolchain differs from the recipe's, or `None` if it does not.
    pub fn name(&self) -> Option<String> {
        let workarounds = self.workarounds.iter().map(|workaround| workaround.name);
        let parts = Vec::from_iter(self.rootfs.as_deref().into_iter().chain(workarounds));
        Some(parts.join(", ")).filter(|name| !name.is_empty())
    }

    /// A row holds the command itself, and so means the same to a release with other workarounds.
    pub fn adjustment(&self) -> Adjustment {
        let mut c_flags = Vec::new();
        let mut cxx_flags = Vec::new();
        let mut steps = String::new();
        for workaround in &self.workarounds {
            match workaround.cure {
                Cure::CFlag(flag) => c_flags.push(flag),
                Cure::Flag(flag) => {
                    c_flags.push(flag);
                    cxx_flags.push(flag);
                }
                Cure::Step(step) => steps += step,
            }
        }
        let set_up = include_str!("wrap_compilers.sh.in")
            .replace("@C_FLAGS@", &shell_quote(&c_flags.join(" ")))
            .replace("@CXX_FLAGS@", &shell_quote(&cxx_flags.join(" ")))
            .replace("@STEPS@", &shell_quote(&steps));
        Adjustment {
            rootfs: self.rootfs.clone(),
            set_up: Some(set_up).filter(|_| !self.workarounds.is_empty()),
        }
    }
}
