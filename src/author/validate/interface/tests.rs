use proptest::prelude::*;

/// Returns a patch that replaces all of a file.
fn rewrite(path: &str, old: &str, new: &str) -> String {
    let signed = |sign: char, text: &str| -> String { text.lines().map(|line| format!("{sign}{line}\n")).collect() };
    let counts = format!("-1,{} +1,{}", old.lines().count(), new.lines().count());
    format!(
        "--- a/{path}\n+++ b/{path}\n@@ {counts} @@\n{}{}",
        signed('-', old),
        signed('+', new)
    )
}

fn interface(old: &str, new: &str, test: &str) -> String {
    let test_patch = rewrite("tests/a.c", "\n", test);
    super::of(&rewrite("a.h", old, new), &test_patch, false, |_| Some(old.to_owned()))
}

#[test]
fn only_new_names_that_the_tests_use_are_shown_and_no_body() {
    let old = "#define LIMIT 1\nint add(int a, int b);\nint sub(int a);\nstruct sum { int total; };\nenum { LOW };\n";
    let new = "#define LIMIT 2\n#define MOST 9 /* digits */\n#define TWICE(x) \\\n  (2 * (x))\n#define UNUSED 1\n\
        extern \"C\" {\nint add(int left, int right);\nint sub(int a,\n        int b);\n\
        static inline int half(int a) { return a / 2; }\n}\n\
        struct sum { int total; int count, len; void (*done)(int); };\nenum { LOW, HIGH = 4 };\n\
        typedef struct { int x; } point;\nconst int table[2] = {1, 2};\n";
    let test = "LIMIT MOST TWICE add sub half HIGH point table; // UNUSED\nint len = s.total + s->done(1);\n";
    let expected = "// a.h\n#define MOST 9\n#define TWICE(x)\nint sub(int a, int b);\nstatic inline int half(int a);\n\
        struct sum {\n    // ...\n    void (*done)(int);\n};\nenum {\n    // ...\n    HIGH = 4,\n};\n\
        typedef struct {\n    int x;\n} point;\nconst int table[2];\n";
    assert_eq!(interface(old, new, test), expected);
    assert_eq!(interface(old, new, "add(LIMIT, 2);\n"), "");
}

#[test]
fn a_hunk_is_read_in_its_file_even_if_it_has_moved() {
    let base = "// A new line.\nint add(int a) {\n    a++;\n}\n";
    let fix = "--- a/a.c\n+++ b/a.c\n@@ -2,2 +2,4 @@\n     a++;\n+    return twice(a);\n }\n+int twice(int a) { return 2; }\n";
    let test_patch = rewrite("tests/a.c", "\n", "twice(1);\n");
    let found = |base: Option<&str>| super::of(fix, &test_patch, true, |_| base.map(str::to_owned));
    assert_eq!(found(Some(base)), "// a.c\nint twice(int a);\n");
    assert_eq!(found(None), "");
}

#[test]
fn a_method_is_shown_in_its_class_and_namespace() {
    let class = |more: &str| {
        format!("namespace calc {{\nclass Sum : public Base {{\n public:\n  int total();\n{more}}};\n}}\n")
    };
    let new = class("  template <typename T> T as() const { return T(secret); }\n");
    assert_eq!(
        interface(&class(""), &new, "calc::Sum().as<int>();\n"),
        "// a.h\nnamespace calc {\n    // ...\n    class Sum : public Base {\n        // ...\n        \
         template <typename T> T as() const;\n    };\n}\n"
    );
}

proptest! {
    #![proptest_config(crate::base::seeded())]
    #[test]
    fn any_text_is_read(text in "(#define |struct |enum |namespace |operator|a|é|[(){};,=:*<>\\[\\]\\\\\n\" ]|/\\*){0,40}") {
        prop_assert!(interface("\n", &text, "a.a\n").lines().all(|line| !line.contains("/*") || line.contains('"')));
    }
}
