use proptest::prelude::*;

use super::outline::outline;
use super::*;

const BASE: &str = "#include <a.h>

static int
first(int a)
{
    a++;
    if (a)
        goto out;
out:
    a--;
    a *= 2;
    a /= 3;
    a ^= 4;
    return 0;
}

/* Not { a brace. */
static int
second(const char *s,
       int n)
{
    puts(\"}\");
    return 0;
}

int table[] = {
    F(1),
    F(2),
    F(3),
    F(4),
};
";

/// Returns the diff that git would give if `added` replaced `removed` lines, starting at line `at`.
fn patch(base: &str, at: usize, removed: usize, added: &[&str]) -> String {
    let lines = Vec::from_iter(base.lines());
    let from = at.saturating_sub(4);
    let at = at - 1;
    let to = (at + removed + 3).min(lines.len());
    let heading = lines[..from].iter().rfind(|line| tokens::is_word(line)).unwrap_or(&"");
    let signed = |sign: char, lines: &[&str]| lines.iter().map(|line| format!("{sign}{line}\n")).collect::<String>();
    let old = to - from;
    let new = old - removed + added.len();
    format!(
        "--- a/f.c\n+++ b/f.c\n@@ -{0},{old} +{0},{new} @@ {heading}\n",
        from + 1
    ) + &signed(' ', &lines[from..at])
        + &signed('-', &lines[at..at + removed])
        + &signed('+', added)
        + &signed(' ', &lines[at + removed..to])
}

/// Returns the functions that `patch` changes, as found with the source and as found from the hunks alone.
fn found(base: &str, patch: &str) -> [String; 2] {
    let names = |source: Option<&str>| Target::new(patch, |_| source.map(Into::into)).gold.function_names();
    [Some(base), None].map(|source| names(source).join(" ").replace("f.c:", ""))
}

#[test]
fn context_overrules_the_heading() {
    for (at, removed, added, expected) in [
        (6, 1, &["    a += 2;"][..], "first"),
        (4, 1, &["first(long a)"], "first"),
        // Git's heading is `out:` or `static int` for all of these.
        (17, 1, &["/* A comment. */"], ""),
        (17, 0, &["int added(void) { return 1; }", ""], ""),
        (20, 1, &["       long n)"], "second"),
        (22, 0, &["    n++;"], "second"),
        // And `second` for these.
        (26, 0, &["int global;"], ""),
        (27, 1, &["    F(0),"], ""),
        (30, 1, &["    F(0),"], ""),
        (1, 0, &["#include <b.h>"], ""),
        // A new function, drawn as if it began or ended inside a neighbour.
        (
            19,
            0,
            &["added(void)", "{", "}", "", "/* Not { a brace. */", "static int"],
            "",
        ),
        (24, 0, &["}", "", "int added(void)", "{", "    return 0;"], ""),
    ] {
        assert_eq!(
            found(BASE, &patch(BASE, at, removed, added)),
            [expected; 2],
            "line {at}"
        );
    }
}

#[test]
fn a_hunk_that_begins_in_a_comment_or_a_macro_finds_no_function_there() {
    let comment = format!(
        "int f() {{\n}}\n/*\n{} */\nint g() {{\n}}\n",
        " * See h(x) here.\n".repeat(9)
    );
    let definition = format!("int f() {{\n}}\n#define M \\\n{}  end\n", "  h(x); \\\n".repeat(9));
    for (base, at) in [(&comment, 8), (&comment, 12), (&definition, 8)] {
        assert_eq!(found(base, &patch(base, at, 1, &[])), [""; 2], "line {at}");
    }
}

#[test]
fn the_source_tells_what_a_hunk_cannot() {
    let after_a_label = patch(BASE, 13, 1, &[]);
    assert_eq!(found(BASE, &after_a_label), ["first", "?"]);
    let miscounted =
        "--- a/f.c\n+++ b/f.c\n@@ -2,1 +2,1 @@ first(int a)\n     made up;\n-  puts(\"}\");\n     return 0;\n";
    assert_eq!(found(BASE, miscounted), ["second", "first"]);
    // What cannot be told is neither a hit nor a miss, unless the patch is elsewhere.
    let target = Target::new(&after_a_label, |_| None);
    assert_eq!(target.compare(&patch(BASE, 6, 1, &[])).1.function, None);
    assert_eq!(target.compare(&patch(BASE, 30, 1, &[])).1.function, Some(false));
}

#[test]
fn declarators_of_many_shapes_are_named() {
    for (text, expected) in [
        (
            "__attribute__((cold)) static struct a *make(int (*f)(int)) {\n}",
            "make make",
        ),
        ("void (*handler(int n))(int) { }", "handler"),
        ("int WRAP(lookup)(int n) { }", "lookup"),
        ("TARGET(\"x\") int fast(void) NOTHROW(1) { }", "fast"),
        ("TEST(a, b) { }", "TEST"),
        ("int old(a)\nint a;\n{\n}", "old old old old"),
        ("BEGIN(x)\n\nint f() {}", "- - f"),
        ("struct ALIGNED(8) s {\nint (*f)(void);\n};", "- - -"),
        ("#define M(a) { \\\n  if (a) {\nint f() { return '}'; }", "- - f"),
        (
            "#if A\nint f(int a) {\n#else\nint f(void) {\n#endif\n}\nint x;",
            "- f f f f f -",
        ),
        ("#if 0\nit's {(\n#endif\nint f() {}", "- - - f"),
        (
            "extern \"C\" {\nnamespace n {\nclass c : b<g(1)> {\npublic:\n c() : x{1}, y(2) {\n}\n~c() {}",
            "- - - - c c ~c",
        ),
        (
            "template <class T, IF(a > b), int N = 1>\nauto get(T t) -> decltype(f(t)) {}",
            "get get",
        ),
        ("template <> void put<char>(int) {}", "put"),
        (
            "bool operator()(int a) const {}\nc &operator=(c) {}",
            "operator () operator =",
        ),
        (
            "auto l = [](int a) {\n};\nstd::function<int(int)> make() {}",
            "- - make",
        ),
    ] {
        let owners = outline(&Vec::from_iter(text.lines()), true);
        let names = Vec::from_iter(
            owners
                .iter()
                .map(|owner| owner.as_ref()?.name.as_deref())
                .map(|name| name.unwrap_or("-")),
        );
        assert_eq!(names.join(" "), expected, "{text}");
    }
}

#[test]
fn overloads_differ_where_the_source_is_at_hand() {
    let base = "struct a {\n  int get() {\n    return 1;\n  }\n};\nstruct b {\n  int get() {\n    return 2;\n  }\n};\n";
    let target = Target::new(&patch(base, 3, 1, &[]), |_| Some(base.into()));
    assert_eq!(
        [3, 8].map(|at| target.compare(&patch(base, at, 1, &["x"])).1.function),
        [Some(true), Some(false)]
    );
}

#[test]
fn only_golds_existing_code_is_the_target() {
    let to = |file: &str| format!("--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-a\n+b\n");
    let first = patch(BASE, 6, 1, &[]);
    let second = patch(BASE, 22, 1, &[]);
    let gold = [
        &first,
        &second,
        &to("lib.jq"),
        &to("NEWS.md"),
        "--- /dev/null\n+++ b/new.c\n@@ -0,0 +1 @@\n+a\n",
    ]
    .concat();
    let target = Target::new(&gold, |_| Some(BASE.into()));
    let stages = |patch: &str| {
        let Localised {
            file,
            every_file,
            function,
            every_function,
        } = target.compare(patch).1;
        [file, every_file, function, every_function].map(|stage| u8::from(stage.unwrap()))
    };
    assert_eq!(stages(&to("NEWS.md")), [0, 0, 0, 0]);
    assert_eq!(stages(&first.replace("f.c", "g.c")), [0, 0, 0, 0]);
    assert_eq!(stages(&to("lib.jq")), [1, 0, 0, 0]);
    assert_eq!(stages(&(first.clone() + &to("lib.jq"))), [1, 1, 1, 0]);
    assert_eq!(stages(&(first + &second)), [1, 0, 1, 1]);
    assert_eq!((target.gold.size.lines, target.gold.size.files), (7, 4));
    let only_documents = Target::new(&to("NEWS.md"), |_| None).compare(&to("NEWS.md")).1;
    assert_eq!((only_documents.file, only_documents.function), (Some(true), None));
}

proptest! {
    #![proptest_config(crate::base::seeded())]

    #[test]
    fn a_patch_never_misses_itself(
        lines in prop::collection::vec(r#"(int f\(|operator|[(){}<>;:=*'" é]|/\*|\*/|#if 0|#else|#endif|struct |x){0,5}"#, 1..14),
        at in 0..14usize,
        removed in 0..3usize,
        has_source: bool,
    ) {
        let base = lines.join("\n") + "\n";
        let at = at % lines.len();
        let patch = patch(&base, at + 1, removed.min(lines.len() - at), &["}"]);
        let localised = Target::new(&patch, |_| has_source.then(|| base.clone())).compare(&patch).1;
        prop_assert_eq!(localised.every_file, Some(true));
        prop_assert_ne!(localised.every_function, Some(false));
    }
}
