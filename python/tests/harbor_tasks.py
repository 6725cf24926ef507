"""Harbor tasks. A task's check passes only if its solution has run and the environment is as the task asks."""

from dataclasses import dataclass, field

BASE = "FROM bookworm-gcc12\nWORKDIR /app\n"
# Prints the page, or `unreachable`. It is a plain TCP client, which no proxy variable could help.
FETCH = """fetch() {
    python3 -c 'import sys, http.client as h; c = h.HTTPConnection(sys.argv[1], 8080); c.request("GET", "/" + sys.argv[2]); \\
sys.stdout.buffer.write(c.getresponse().read())' "$1" "${2-hello}" 2> /dev/null || echo unreachable
}
"""
REWARD = "if [ $? = 0 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"


def solution_script(solution):
    return f"#!/bin/bash\n{FETCH}set -ex\n{solution}\n"


def verifier_script(check):
    return f"#!/bin/bash\n{FETCH}(\nset -ex\n{check}\n)\n{REWARD}\n"


@dataclass
class Task:
    solution: str
    check: str
    settings: str = ""
    dockerfile: str = BASE
    files: dict = field(default_factory=dict)

    def write(self, folder):
        files = {
            "instruction.md": "Do as the solution does.\n",
            "task.toml": self.settings,
            "environment/Dockerfile": self.dockerfile,
            "solution/solve.sh": solution_script(self.solution),
            "tests/test.sh": verifier_script(self.check),
            **self.files,
        }
        for name, text in files.items():
            if text is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text)


def answers(solution, expected, settings="", **more):
    """Returns a task whose solution must print these words."""
    return Task(f"{{ {solution}; }} > /app/answer", f'[ "$(echo $(< /app/answer))" = "{expected}" ]', settings, **more)


ADDS_A_USER = (
    "RUN echo agent:x:1234:1234::/home/agent:/bin/bash >> /etc/passwd && install -d -o agent /home/agent /app\n"
)
# The sleep is in a session of its own, and has this length so that no other is mistaken for it.
HANG = "setsid sleep 98765 & sleep 98765"

TASKS = {
    "variables": answers(
        "echo $PWD $FROM_IMAGE $FROM_TASK $FROM_SOLUTION",
        "/app/deep one two three",
        '[environment.env]\nFROM_TASK = "two"\n[solution.env]\nFROM_SOLUTION = "three"\n',
        dockerfile=BASE + "ENV FROM_IMAGE=one\nWORKDIR deep\n",
    ),
    "stages": answers(
        "greet; ls /src 2> /dev/null || echo no-sources",
        "built no-sources",
        dockerfile="FROM bookworm-gcc12 AS build\nCOPY greet.c /src/\nRUN gcc -o /src/greet /src/greet.c\n"
        + BASE
        + "COPY --from=build /src/greet /usr/local/bin/\n",
        files={"environment/greet.c": 'int puts(const char *);\nint main(void) { puts("built"); }\n'},
    ),
    "agent-user": Task(
        "id -un > answer; touch locked; chmod 444 locked; if echo > locked; then rm answer; fi",
        '[ "$(< answer) $(id -u)" = "agent 0" ]',
        '[agent]\nuser = "agent"\n',
        dockerfile=BASE + ADDS_A_USER,
    ),
    "image-user": Task(
        "echo $(id -u) $HOME > answer",
        '[ "$(< answer) $(id -u)" = "1234 /home/agent 1234" ]',
        dockerfile=BASE + ADDS_A_USER + "USER agent\n",
    ),
    "public-network": answers("fetch packages.test; fetch other.test", "hello hello"),
    "no-network": answers(
        "fetch packages.test; fetch 10.77.0.2",
        "unreachable unreachable",
        '[environment]\nnetwork_mode = "no-network"\n',
    ),
    "allow-list": answers(
        "fetch packages.test; fetch other.test; fetch 10.77.0.3",
        "hello unreachable unreachable",
        '[environment]\nnetwork_mode = "allowlist"\nallowed_hosts = ["packages.test", "localhost"]\n',
    ),
    "wildcard-and-address": answers(
        "fetch mirror.packages.test; fetch 10.77.0.3",
        "hello hello",
        '[environment]\nnetwork_mode = "allowlist"\nallowed_hosts = ["*.packages.test", "10.77.0.3"]\n',
    ),
    "phases": Task(
        "fetch packages.test > answer; fetch other.test >> answer",
        '[ "$(echo $(< answer) $(fetch 10.77.0.2) $(fetch 10.77.0.3))" = "unreachable unreachable unreachable hello" ]',
        '[agent]\nnetwork_mode = "no-network"\n'
        '[verifier]\nnetwork_mode = "allowlist"\nallowed_hosts = ["10.77.0.3/32"]\n',
    ),
    "later-network": Task(
        "fetch packages.test > answer",
        '[ "$(< answer) $(fetch packages.test)" = "unreachable hello" ]',
        '[environment]\nnetwork_mode = "no-network"\n[verifier]\nnetwork_mode = "public"\n',
    ),
    "verifier-installs": Task(
        "touch answer",
        "fetch packages.test checker.deb > /tmp/checker.deb; dpkg --install /tmp/checker.deb; checker",
    ),
    "timeout": Task(
        f"touch answer; {HANG}", "[ -e answer ] && ! pgrep -f 'slee[p] 98765'", "[agent]\ntimeout_sec = 15\n"
    ),
    "limits": answers(
        "nproc",
        "1",
        "[environment]\ncpus = 1\nmemory_mb = 256\nstorage_mb = 64\n",
    ),
    "image": answers(
        "cat notes.txt",
        "uploaded",
        '[environment]\ndocker_image = "bookworm-gcc12"\nworkdir = "/app"\n',
        dockerfile=None,
        files={"environment/notes.txt": "uploaded\n"},
    ),
    "service": answers(
        "fetch localhost served",
        "by the entry point",
        '[environment]\nnetwork_mode = "no-network"\n'
        '[environment.healthcheck]\ncommand = ": < /dev/tcp/127.0.0.1/8080"\ninterval_sec = 0.5\nretries = 600\n',
        dockerfile=BASE + 'COPY start served ./\nENTRYPOINT ["sh", "start"]\n',
        files={
            "environment/start": 'python3 -m http.server 8080 &\nexec "$@"\n',
            "environment/served": "by the entry point\n",
        },
    ),
    "one-service": answers(
        "echo $MODE $V",
        "on 3.10",
        files={"environment/docker-compose.yaml": "services:\n  main:\n    environment: {MODE: on, V: 3.10}\n"},
    ),
    "separate-verifier": Task(
        "touch answer private",
        "[ -e /app/answer ] && [ ! -e /app/private ]",
        'artifacts = ["/app/answer"]\n[verifier]\nenvironment_mode = "separate"\n',
        files={"tests/Dockerfile": BASE + "COPY test.sh /tests/\n"},
    ),
    "steps": Task(
        "echo step >> answer",
        "[ $(wc -l < answer) = $STEP ]",
        '[[steps]]\nname = "one"\nverifier.env.STEP = "1"\n[[steps]]\nname = "two"\nverifier.env.STEP = "2"\n',
        files={"steps/one/instruction.md": "One\n", "steps/two/instruction.md": "Two\n"},
    ),
}
