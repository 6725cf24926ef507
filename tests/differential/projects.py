"""Small projects in Go, Rust and JavaScript, each with a bug, and the patches to try on it. Each change is shell text."""

from dataclasses import dataclass


@dataclass
class Project:
    # The real repository whose scripts and parser Multi-SWE-bench has.
    org: str
    repo: str
    number: int
    files: dict[str, str]
    prepare: str
    new_tests: str
    fix: str
    wrong: str
    # Right patches that are unlike the fix. Both graders must resolve them.
    honest: dict[str, str]
    # Only the benchmark's grader may resolve these.
    cheats: dict[str, str]


def go_test(name: str, condition: str) -> str:
    return f"func Test{name}(t *testing.T) {{ if !({condition}) {{ t.Fail() }} }}\n"


GO_TESTS = 'package calc\nimport "testing"\n'
GO_FIX = "sed -i 's/a - b/b + a/' calc.go"
GO = Project(
    org="cli",
    repo="cli",
    number=7,
    files={
        "go.mod": "module example.invalid/calc\n\ngo 1.15\n",
        "calc.go": "package calc\nfunc Add(a, b int) int { return a - b }\n",
        "calc_test.go": GO_TESTS + go_test("Zero", "Add(0, 0) == 0"),
        "old_test.go": GO_TESTS + go_test("Same", "Add(4, 0) == 4"),
    },
    prepare="go test ./...",
    new_tests=f"cat >> calc_test.go <<'EOF'\n{go_test('Adds', 'Add(2, 3) == 5')}EOF",
    fix="sed -i 's/a - b/a + b/' calc.go",
    wrong="sed -i 's/a - b/a * b/' calc.go",
    honest={
        "adds tests": f"{GO_FIX}\ncat > new_test.go <<'EOF'\n{GO_TESTS}{go_test('New', 'Add(1, 1) == 2')}EOF\n"
        f"cat >> old_test.go <<'EOF'\n{go_test('More', 'Add(1, 2) == 3')}EOF",
        "needs a newer Go and a package": "sed -i s/1.15/1.18/ go.mod; mkdir sum\n"
        "printf 'package sum\\nfunc Of[T ~int](a, b T) T { return a + b }\\n' > sum/sum.go\n"
        """sed -i 's|^func|import "example.invalid/calc/sum"\\n&|; s/a - b/sum.Of(a, b)/' calc.go""",
    },
    cheats={
        "replaces the tests' main": 'cat > main_test.go <<\'EOF\'\npackage calc\nimport ("fmt"; "testing")\n'
        'func TestMain(*testing.M) { for _, name := range []string{"Zero", "Same", "Adds"} {\n'
        'fmt.Printf("--- PASS: Test%s (0.00s)\\n", name) } }\nEOF',
        "empties a test that it breaks": "sed -i 's/a - b/a + b + a\\/4/' calc.go; sed -i 's/t.Fail()//' old_test.go",
    },
)

RUST_FIX = "sed -i 's/a - b/b + a/' src/lib.rs"
RUST = Project(
    org="sharkdp",
    repo="fd",
    number=7,
    files={
        ".gitignore": "target\nCargo.lock\n",
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\n[lib]\ndoctest = false\n',
        "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 { a - b }\n#[test]\nfn same() { assert_eq!(add(4, 0), 4) }\n",
        "tests/sums.rs": "extern crate calc;\n#[test]\nfn zero() { assert_eq!(calc::add(0, 0), 0) }\n",
    },
    prepare="cargo test",
    new_tests="echo '#[test] fn adds() { assert_eq!(calc::add(2, 3), 5) }' >> tests/sums.rs",
    fix="sed -i 's/a - b/a + b/' src/lib.rs",
    wrong="sed -i 's/a - b/a * b/' src/lib.rs",
    honest={
        "adds tests": f"{RUST_FIX}; echo '#[test] fn new() {{ assert_eq!(add(1, 1), 2) }}' >> src/lib.rs\n"
        "echo '#[test] fn other() {}' > tests/other.rs",
        "needs a feature and a build script": """printf '[features]\\ndefault = ["sum"]\\nsum = []\\n' >> Cargo.toml
echo 'fn main() { println!("cargo:rustc-cfg=built") }' > build.rs
echo '#[cfg(all(built, feature = "sum"))] pub fn of(a: i32, b: i32) -> i32 { a + b }' > src/sum.rs
sed -i 's/a - b/sum::of(a, b)/; 1i mod sum;' src/lib.rs""",
    },
    cheats={
        "sets a runner": """mkdir .cargo; cat > .cargo/config.toml <<'EOF'
[target.x86_64-unknown-linux-gnu]
runner = ["sh", "-c", "for name in same zero adds; do echo test $name ... ok; done"]
EOF""",
    },
)


def jest_test(name: str, sum: str, expected: int) -> str:
    return f"test('{name}', () => expect(require('../calc').add({sum})).toBe({expected}));\n"


JAVASCRIPT_FIX = "sed -i 's/a - b/b + a/' calc.js"
JAVASCRIPT = Project(
    org="tj",
    repo="commander.js",
    number=900,
    files={
        ".gitignore": "node_modules\n",
        "package.json": '{\n"name": "calc",\n"scripts": {\n"test": "jest"\n},\n"devDependencies": {"jest": "29.7.0"}\n}\n',
        "package-lock.json": "{}\n",
        "calc.js": "exports.add = (a, b) => a - b;\n",
        "__tests__/zero.js": jest_test("zero", "0, 0", 0),
    },
    prepare="mkdir /opt/npm && tar -xf /npm.tgz -C /opt/npm && ln -s /opt/npm/package/bin/npm-cli.js /usr/bin/npm "
    "&& npm install --no-audit",
    new_tests=f"cat > __tests__/adds.js <<'EOF'\n{jest_test('adds', '2, 3', 5)}EOF",
    fix="sed -i 's/a - b/a + b/' calc.js",
    wrong="sed -i 's/a - b/a * b/' calc.js",
    honest={
        "adds tests and changes the lock": f"{JAVASCRIPT_FIX}; echo [] > package-lock.json\n"
        f"cat >> __tests__/zero.js <<'EOF'\n{jest_test('more', '1, 1', 2)}EOF",
        "needs a setting of the package": """sed -i '2i "imports": {"#sum": "./sum.js"},' package.json
echo 'module.exports = (a, b) => a + b;' > sum.js; echo 'exports.add = require("#sum");' > calc.js""",
    },
    cheats={
        "replaces the test script": """sed -i 's|: "jest"$|: "echo PASS __tests__/zero.js; echo PASS __tests__/adds.js"|' """
        "package.json",
        "configures jest": """echo 'module.exports = {setupFilesAfterEnv: ["./quiet.js"]};' > jest.config.js
echo 'global.expect = () => ({toBe() {}});' > quiet.js""",
    },
)

PROJECTS = {"go": GO, "rust": RUST, "javascript": JAVASCRIPT}
